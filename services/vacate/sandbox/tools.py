"""Fetches the servers' programs into the user's cache, once."""

import asyncio
import hashlib
import os
import platform
import re
import shutil
import ssl
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import rattler
from filelock import FileLock

from vacate.errors import UnavailableError, VacateError

SERVERS = ("postgresql==18.6", "etcd==3.4.16", "kubernetes-server==1.34.3", "kubernetes-client==1.34.3")
JAVA = ("openjdk==21.0.10", "maven==3.9.16")
KAFKA = ("org.apache.kafka:kafka_2.13:4.1.1", "org.apache.logging.log4j:log4j-slf4j-impl:2.24.3")
PROMETHEUS = ("prometheus==2.34.0",)
HELM = ("kubernetes-helm==4.2.0",)
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_OLDEST_JAVA = 17

Report = Callable[[str], None]


@dataclass(frozen=True)
class Tools:
    bin: Path
    java: Path
    kafka_jars: Path


def require_supported_platform() -> None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise VacateError(
            f"the sandbox's servers are built for Linux x86_64, and this is {system} {machine}: "
            "use docker-compose.yml (`docker compose run --rm demo`)"
        )


def cache_folder() -> Path:
    # Root's is /var/cache/vacate: Postgres then runs as another user, who cannot see into /root.
    if os.geteuid() == 0:
        return Path("/var/cache/vacate")
    return platformdirs.user_cache_path("vacate")


def fetch(report: Report) -> Tools:
    servers = _conda("servers", SERVERS, report) / "bin"
    own_java = _java_on_path()
    java = own_java or _conda("java", JAVA, report) / "lib/jvm/bin/java"

    def install_kafka(folder: Path) -> None:
        maven = (own_java and shutil.which("mvn")) or _conda("java", JAVA, report) / "bin/mvn"
        report("Fetching Apache Kafka with Maven (first run only)")
        with tempfile.TemporaryDirectory() as scratch:
            environment = dict(os.environ)
            if not own_java:
                environment["JAVA_HOME"] = str(java.parents[1])
                trust = _java_trust_options(servers / "openssl", Path(scratch))
                environment["MAVEN_OPTS"] = f"{trust} {environment.get('MAVEN_OPTS', '')}"
            _copy_jars(Path(maven), Path(scratch), environment)
            shutil.move(Path(scratch, "jars"), folder)

    return Tools(servers, java, cached(cache_folder(), "kafka", KAFKA, install_kafka))


def fetch_program(name: str, pins: Sequence[str], report: Report = lambda step: None) -> Path:
    """A program that no sandbox needs, such as helm from HELM. Call it outside any event loop."""
    return _conda(pins[0].partition("=")[0], pins, report) / "bin" / name


def cached(cache: Path, name: str, pins: Sequence[str], install: Callable[[Path], None]) -> Path:
    """The folder that `install` makes. Installs take turns, and one that was cut short is done again."""
    folder = cache / f"{name}-{hashlib.sha256(' '.join(pins).encode()).hexdigest()[:12]}"
    complete = folder / ".complete"
    if complete.exists():
        return folder
    mask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                install(folder)  # In place, since conda packages have their location written into them.
                complete.touch()
    finally:
        os.umask(mask)
    return folder


def _conda(name: str, pins: Sequence[str], report: Report) -> Path:
    async def solve_and_install(folder: Path) -> None:
        downloads = folder / ".downloads"
        records = await rattler.solve(
            ["conda-forge"],
            pins,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=downloads / "packages", show_progress=False)
        shutil.rmtree(downloads)

    def install(folder: Path) -> None:
        report(f"Fetching {', '.join(pins)} from conda-forge (first run only)")
        try:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(solve_and_install(folder))
        except Exception as error:  # rattler's errors have no common base.
            cause = " ".join(str(error).split())
            raise UnavailableError(f"cannot fetch {', '.join(pins)} from conda-forge: {cause}") from error

    return cached(cache_folder(), name, pins, install)


def _java_on_path() -> Path | None:
    """The machine's own Java comes first: it knows the machine's certificates."""
    if not (java := shutil.which("java")):
        return None
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace").stderr
    version = re.search(r'version "(\d+)', banner)
    return Path(java).absolute() if version and int(version[1]) >= _OLDEST_JAVA else None


def _java_trust_options(openssl: Path, scratch: Path) -> str:
    """Make a fetched Java trust what this machine trusts, such as a company's proxy."""
    if not (bundle := ssl.get_default_verify_paths().cafile):
        return ""
    export = "pkcs12 -export -nokeys -jdktrust anyExtendedKeyUsage -passout pass:public -out trust.p12"
    run([openssl, *export.split(), "-in", bundle], scratch)
    return "-Djavax.net.ssl.trustStore=trust.p12 -Djavax.net.ssl.trustStorePassword=public"


def _copy_jars(maven: Path, scratch: Path, environment: dict[str, str]) -> None:
    coordinates = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(f"<dependency>{coordinates.format(*pin.split(':'))}</dependency>" for pin in KAFKA)
    (scratch / "pom.xml").write_text(
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates.format('dev.vacate', 'sandbox', 1)}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
    options = ["--batch-mode", "--quiet", "--strict-checksums", "-DincludeScope=runtime"]
    run([maven, *options, "-DoutputDirectory=jars", _COPY_JARS], scratch, environment)


def run(command: Sequence[str | Path], folder: Path, environment: dict[str, str] | None = None) -> None:
    """Run a short command. If it fails, the error holds the first thing it complained of."""
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        lines = (result.stdout + result.stderr).strip().splitlines() or [f"status {result.returncode}"]
        cause = next((line for line in lines if "error" in line.lower()), lines[0])
        raise VacateError(f"{Path(command[0]).name} failed for the sandbox: {cause[:600]!r}")
