"""Start-up loads the root certificates in its own way, so check that they still decide whom a key is sent to."""

import shutil
import ssl
import subprocess
from contextlib import closing

import pytest

from tests.support.model import ScriptedModel, say


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_a_provider_is_called_only_if_its_certificate_is_trusted(project):
    key, certificate = project.tmp / "key.pem", project.tmp / "certificate.pem"
    subject = [
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "keyUsage=digitalSignature,keyCertSign",
    ]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    with closing(ScriptedModel(context)) as project.model:
        project.models([{"id": "main"}])
        cue = project.model.part("root", [say("Hello")])
        assert "certificate" in project.legion("-p", cue, code=1).stderr
        assert not project.model.turns
        project.env["SSL_CERT_FILE"] = str(certificate)
        assert project.legion("-p", cue).stdout == "Hello\n"
        # As with a Python that was built elsewhere, and so looks for a bundle that is not there.
        project.env |= {"SSL_CERT_FILE": str(project.tmp / "absent.pem"), "SSL_CERT_DIR": str(project.tmp)}
        key.unlink()
        assert "certificate" in project.legion("-p", cue, code=1).stderr
        subprocess.run(["openssl", "rehash", project.tmp], check=True)
        assert project.legion("-p", cue).stdout == "Hello\n"
