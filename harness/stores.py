"""Real S3 servers, and a botocore client to inspect their contents."""

import json
import secrets
import subprocess

import botocore.session
from botocore.config import Config

from harness.processes import Process
from harness.programs import get_tool_directory
from harness.waiting import find_free_port, wait_until

KEY_ID, SECRET, REGION = "GK" + "0123456789ab" * 2, "5e" * 32, "home"


class S3Server(Process):
    def create_client(self):
        config = Config(s3={"addressing_style": "path"}, proxies={}, retries={"max_attempts": 8})
        credentials = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        return botocore.session.get_session().create_client(
            "s3", REGION, endpoint_url=self.url, config=config, **credentials
        )

    def assume_role(self, policy):
        """Return temporary credentials from MinIO's STS that are limited to `policy`."""
        credentials = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        client = botocore.session.get_session().create_client(
            "sts", REGION, endpoint_url=self.url, config=Config(proxies={}), **credentials
        )
        role = {"RoleArn": "arn:aws:iam::000000000000:role/evidence", "RoleSessionName": "tests"}
        return client.assume_role(**role, Policy=json.dumps(policy))["Credentials"]

    def create_bucket_config(self, **options):
        """Create a bucket, and return the project config of an S3 sink that writes to it."""
        name = f"evidence-{secrets.token_hex(4)}"
        self.create_client().create_bucket(Bucket=name, **options)
        settings = {"Endpoint": self.url, "Region": REGION, "Bucket": name}
        settings |= {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET}
        return {"evidenceSinkType": "s3"} | {f"evidenceSinkS3{key}": value for key, value in settings.items()}

    @property
    def variables(self):
        names = ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        return dict(zip(names, (self.url, REGION, KEY_ID, SECRET), strict=True))


def _get_executable(name):
    return get_tool_directory("servers") / "bin" / name


def start_minio(directory):
    port = find_free_port()
    offline_settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    credentials = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(directory)}
    command = [_get_executable("minio"), "server", directory / "data", "--address", f"127.0.0.1:{port}", "--quiet"]
    return S3Server(command, port, directory, **offline_settings, **credentials).start()


def start_garage(directory):
    port, rpc_address = find_free_port(), f"127.0.0.1:{find_free_port()}"
    (directory / "garage.toml").write_text(f"""
        metadata_dir = "{directory}/meta"
        data_dir = "{directory}/data"
        db_engine = "sqlite"
        replication_factor = 1
        rpc_bind_addr = "{rpc_address}"
        rpc_public_addr = "{rpc_address}"
        rpc_secret = "{secrets.token_hex(32)}"
        [s3_api]
        s3_region = "{REGION}"
        api_bind_addr = "127.0.0.1:{port}"
    """)
    command = [_get_executable("garage"), "-c", directory / "garage.toml"]
    store = S3Server([*command, "server"], port, directory).start()

    def run_garage(*arguments):
        return subprocess.run([*command, *arguments], capture_output=True, text=True)

    node_id = run_garage("node", "id", "-q").stdout.partition("@")[0]
    wait_until(lambda: run_garage("layout", "assign", "-z", "z", "-c", "1G", node_id).returncode == 0)
    run_garage("layout", "apply", "--version", "1").check_returncode()
    run_garage("key", "import", "--yes", "-n", "tests", KEY_ID, SECRET).check_returncode()
    run_garage("key", "allow", "--create-bucket", KEY_ID).check_returncode()
    return store
