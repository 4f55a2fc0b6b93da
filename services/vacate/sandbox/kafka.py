"""One Apache Kafka node that is both broker and controller."""

import base64
import secrets

from vacate.sandbox.launcher import Ports, Program
from vacate.sandbox.layout import Layout
from vacate.sandbox.tools import Tools

# Chosen for a quick start and little background work on a small machine.
_JAVA_OPTIONS = "-Xms128m -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData"

_SETTINGS = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{address},CONTROLLER://{controller}
advertised.listeners=PLAINTEXT://{address},CONTROLLER://{controller}
controller.listener.names=CONTROLLER
controller.quorum.bootstrap.servers={controller}
log.dirs=log
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
broker.heartbeat.interval.ms=500
log.cleaner.dedupe.buffer.size=16777216
num.network.threads=2
num.io.threads=4
"""

_LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.server.name=kafka.server.KafkaRaftServer
logger.server.level=INFO
"""


def prepare(layout: Layout, tools: Tools, ports: Ports) -> tuple[str, list[Program]]:
    """The bootstrap address, and the programs that serve it."""
    folder = layout.make_folder("kafka")
    address, controller = f"127.0.0.1:{ports.take()}", f"127.0.0.1:{ports.take()}"
    (folder / "server.properties").write_text(_SETTINGS.format(address=address, controller=controller))
    (folder / "log4j2.properties").write_text(_LOGGING)
    # Compression libraries unpack themselves into the temporary folder, and a kill leaves them there.
    properties = ["-Dlog4j2.configurationFile=log4j2.properties", "-Djava.io.tmpdir=."]
    java = [str(tools.java), *_JAVA_OPTIONS.split(), *properties, "-cp", f"{tools.kafka_jars}/*"]
    cluster_id = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
    storage = f"kafka.tools.StorageTool format --standalone --cluster-id={cluster_id} -c server.properties"
    return address, [
        Program(name="kafka/format", command=[*java, *storage.split()], folder=str(folder)),
        Program(
            name="kafka",
            command=[*java, "kafka.Kafka", "server.properties"],
            folder=str(folder),
            after=["kafka/format"],
            ready_line="Kafka Server started",
        ),
    ]
