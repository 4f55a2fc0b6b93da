"""The role that reads the audit views and nothing else.

A role belongs to the whole server, so each database has its own: one fleet's auditors do not see another's.
"""

from vacate.store.database import Session

# Postgres cuts a name at 63 bytes, and the digest keeps two long names apart.
_ROLE = """(CASE WHEN octet_length(current_database()::text) <= 55 THEN current_database()::text
    ELSE md5(current_database()) END || '_auditor')"""
_GRANT = f"""
    DO $$ DECLARE auditor text := {_ROLE}; BEGIN
        IF to_regnamespace('audit') IS NULL THEN RETURN; END IF;
        IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = auditor) THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', auditor);
        END IF;
        EXECUTE format('GRANT USAGE ON SCHEMA audit TO %I', auditor);
        EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA audit TO %I', auditor);
    EXCEPTION WHEN insufficient_privilege THEN NULL;
    END $$
"""


async def grant_views(session: Session) -> None:
    """Without CREATEROLE this does nothing until an admin has made the role, so every migration tries it."""
    await session.run(_GRANT)


async def missing_role(session: Session) -> str | None:
    """The role's quoted name, if it has yet to be created."""
    name: str | None = await session.value(
        f"SELECT quote_ident({_ROLE}) WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = {_ROLE})"
    )
    return name
