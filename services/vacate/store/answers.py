"""What became of a request's name, for a reconciler that does not have it at hand."""

from vacate.domain.events import Rejected
from vacate.domain.model import Request, RequestKey
from vacate.store import tables
from vacate.store.database import Session


async def latest_request(session: Session, key: RequestKey) -> Request | None:
    found = await tables.recall(session, "vacate", [key], (), ())
    return next((entity for entity in found if isinstance(entity, Request)), None)


async def refusal_after(session: Session, key: RequestKey, position: int) -> str | None:
    """Why an EvictionRequest object of this name was last rejected, if it was after `position`."""
    error: str | None = await session.value(
        """
        SELECT data->>'error' FROM vacate.events
        WHERE position > $1 AND type = $2 AND data->>'cluster' = $3 AND data->>'requester' = $4
            AND data->>'name' = $5 AND data->>'topic' LIKE '%observations'
        ORDER BY position DESC LIMIT 1
        """,
        *(position, Rejected.type, *key),
    )
    return error
