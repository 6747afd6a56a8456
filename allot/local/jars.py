"""Apache Kafka's own jars, fetched by Maven into the cache."""

import os
import re
import subprocess
from pathlib import Path

from allot.local import tools
from allot.local.process import SetupFailed

KAFKA_VERSION = "4.1.1"
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>allot</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId>
      <version>2.24.3</version>
    </dependency>
  </dependencies>
</project>
"""
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def classpath() -> str:
    folder = tools.cache_folder() / f"kafka-{KAFKA_VERSION}"
    with tools.installing(folder) as is_needed:
        if is_needed:
            _fetch(folder)
    return str(folder / "jars" / "*")


def _fetch(folder: Path) -> None:
    java, maven = Path(tools.java()).resolve(), tools.maven()
    tools.say(f"Fetching Apache Kafka {KAFKA_VERSION} with Maven into {folder} (once)")
    folder.mkdir()
    (folder / "pom.xml").write_text(_POM)
    command = [maven, "-B", "-q", _COPY, "-DincludeScope=runtime", "-DoutputDirectory=jars"]
    env = {"JAVA_HOME": str(java.parent.parent)} if java.is_relative_to(folder.parent) else {}
    if env and (authorities := os.environ.get("SSL_CERT_FILE")):
        _trust(java.with_name("keytool"), Path(authorities))
    run = subprocess.run(
        command, cwd=folder, env=os.environ | env, capture_output=True, text=True, check=False
    )
    if run.returncode:
        lines = (run.stdout + run.stderr).splitlines() or ["no output"]
        raise SetupFailed(f"Maven could not fetch Apache Kafka: {lines[0][:400]}")


def _trust(keytool: Path, bundle: Path) -> None:
    """Makes the Java that Allot installed trust the certificates in SSL_CERT_FILE."""
    store = ["-cacerts", "-storepass", "changeit"]
    listing = subprocess.run([keytool, "-list", "-rfc", *store], capture_output=True, check=False)
    known = {"".join(pem.split()) for pem in _PEM.findall(listing.stdout.decode())}
    for number, pem in enumerate(_PEM.findall(bundle.read_text(errors="replace"))):
        if "".join(pem.split()) not in known:
            command = [str(keytool), "-importcert", "-noprompt", "-alias", f"user-{number}", *store]
            subprocess.run(command, input=pem.encode(), capture_output=True, check=False)
