"""SASL, TLS and ACLs, on the real broker's secured listeners."""

import os
import secrets
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from rainband import Flow
from rainband.connectors import FromEnvironment, read_kafka, write_kafka
from rainband.connectors.kafka.ranges import OffsetRange
from rainband.core.errors import RainbandError, UsageError
from tests.brokers import unique_name
from tests.connectors.contract import Run, read
from tests.connectors.test_kafka import Topic, group_offsets, results

pytestmark = pytest.mark.servers


def cluster_file(name):
    return str(Path(os.environ["RAINBAND_CLUSTER"], name))


class User:
    """A new SCRAM user with no rights, whose password is in KAFKA_PASSWORD."""

    def __init__(self, admin, monkeypatch):
        self.admin, self.name, self.password = admin, unique_name(), secrets.token_hex(8)
        self.brokers = os.environ["RAINBAND_KAFKA_SASL"]
        info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        credential = UserScramCredentialUpsertion(self.name, info, self.password.encode())
        results(admin.alter_user_scram_credentials([credential]))
        monkeypatch.setenv("KAFKA_PASSWORD", self.password)
        self.config = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": cluster_file("kafka.crt"),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": self.name,
            "sasl.password": FromEnvironment("KAFKA_PASSWORD"),
        }

    def allow(self, kind, prefix, *operations):
        scope = ResourceType[kind], prefix, ResourcePatternType.PREFIXED, f"User:{self.name}", "*"
        acls = [AclBinding(*scope, AclOperation[op], AclPermissionType.ALLOW) for op in operations]
        results(self.admin.create_acls(acls))
        Topic()  # The broker learns of changes in order, so it then has the ACLs too.


def copy(brokers, config, source, output, state, **options):
    flow = Flow(source.name)
    rows = flow.read(read_kafka(brokers, source.name, follow=False, config=config))
    rows.write(write_kafka(brokers, output.name, config=config, **options))
    flow.run(state=state)
    return output.everything("json")


def test_the_documented_acls_are_enough_and_each_lack_is_explained(tmp_path, monkeypatch, caplog):
    source, output, progress = Topic(), Topic(), unique_name()
    user = User(source.admin, monkeypatch)
    user.allow("TOPIC", source.name, "READ")
    user.allow("TOPIC", output.name, "WRITE")
    source.add([1, 2])

    def run(**options):
        return copy(user.brokers, user.config, source, output, tmp_path, **options)

    with pytest.raises(UsageError, match=f"denies .* {progress}.*pass exactly_once=False"):
        run(progress_topic=progress)
    user.allow("TOPIC", progress, "CREATE", "READ", "WRITE")
    with pytest.raises(UsageError, match=f"Write access to the transactional ids .* {progress}"):
        run(progress_topic=progress)
    assert run(exactly_once=False) == [1, 2]
    (warning,) = caplog.messages
    assert f"rainband-{source.name}, because this user has no Read access" in warning

    user.allow("TRANSACTIONAL_ID", progress, "WRITE")
    user.allow("GROUP", f"rainband-{source.name}", "READ")
    source.add([3])
    assert run(progress_topic=progress) == [1, 2, 3]
    assert group_offsets(source.admin, f"rainband-{source.name}") == {0: 3}
    assert not any(user.password.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.long
@pytest.mark.parametrize("exactly_once", [True, False])
def test_a_refused_write_names_its_cause(monkeypatch, exactly_once, capfd):
    topic, progress = Topic(), unique_name()
    user = User(topic.admin, monkeypatch)
    for kind, name in [("TOPIC", progress), ("TRANSACTIONAL_ID", progress)]:
        user.allow(kind, name, "ALL")
    user.allow("TOPIC", topic.name, "READ")
    topic.brokers = user.brokers
    topic.options = {
        "config": user.config,
        "exactly_once": exactly_once,
        "progress_topic": progress,
    }
    with closing(Run(topic)) as run:
        run.open()
        with pytest.raises(RainbandError, match=r"Cannot write to .*(?i:authoriz)"):
            run.write(["a"])
    assert capfd.readouterr().err == ""


def test_tasks_fetch_without_access_to_a_group(monkeypatch):
    topic = Topic()
    user = User(topic.admin, monkeypatch)
    user.allow("TOPIC", topic.name, "READ")
    topic.add([1, 2])
    source = read_kafka(user.brokers, topic.name, config=user.config)
    assert source.fetch(OffsetRange(topic.name, 0, 0, 2, leader_epoch=0)) == [b"1", b"2"]


def test_a_client_certificate_with_an_encrypted_key(tmp_path):
    key, password = tmp_path / "client.key", secrets.token_hex(8)
    encrypt = ["pkey", "-in", cluster_file("kafka.key"), "-aes256", "-passout", f"pass:{password}"]
    subprocess.run(["openssl", *encrypt, "-out", key], check=True)
    config = {
        "security.protocol": "SSL",
        "ssl.ca.location": cluster_file("kafka.crt"),
        "ssl.certificate.location": cluster_file("kafka.crt"),
        "ssl.key.location": str(key),
        "ssl.key.password": password,
    }
    source, output, state = Topic(), Topic(), tmp_path / "state"
    source.add([1, 2])
    assert copy(os.environ["RAINBAND_KAFKA_TLS"], config, source, output, state) == [1, 2]
    assert not any(password.encode() in file.read_bytes() for file in state.iterdir())


@pytest.mark.long
def test_a_wrong_password_or_certificate_is_named_and_no_secret_is_shown(monkeypatch, capfd):
    wrong_password, untrusted = Topic(), Topic()
    user = User(untrusted.admin, monkeypatch)
    wrong_password.brokers = untrusted.brokers = user.brokers
    wrong_password.options["config"] = user.config | {"sasl.password": f"not-{user.password}"}
    untrusted.options["config"] = {k: v for k, v in user.config.items() if k != "ssl.ca.location"}
    causes = [(wrong_password, "invalid credentials"), (untrusted, "certificate verify failed")]

    def open_sink(topic):
        with closing(Run(topic)) as run:
            run.open()

    with ThreadPoolExecutor(4) as pool:
        tries = {pool.submit(read, topic, 1): cause for topic, cause in causes}
        tries |= {pool.submit(open_sink, topic): cause for topic, cause in causes}
    for attempt, cause in tries.items():
        with pytest.raises(UsageError, match=f"Cannot reach Kafka.*{cause}") as caught:
            attempt.result()
        assert user.password not in "".join(traceback.format_exception(caught.value))
    assert capfd.readouterr().err == ""
