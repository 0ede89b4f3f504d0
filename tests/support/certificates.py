"""Certificates made with the default settings of the openssl command."""

import ssl
import subprocess

from support.programs import program


class Authority:
    def __init__(self, directory):
        directory.mkdir()
        self._directory, self.certificate = directory, directory / "ca.crt"
        self._run_openssl(f"req -x509 {self._get_key_options('ca', directory.name)} -out ca.crt")

    def issue_certificate(self, name, address="127.0.0.1"):
        """Return the path of a file with the certificate and its key."""
        (self._directory / "san.cnf").write_text(f"subjectAltName=IP:{address}")
        self._run_openssl(f"req {self._get_key_options(name, name)} -out request.csr")
        self._run_openssl(
            f"x509 -req -in request.csr -CA ca.crt -CAkey ca.key -CAcreateserial "
            f"-extfile san.cnf -out {name}.crt"
        )
        path = self._directory / f"{name}.pem"
        path.write_text("".join(path.with_suffix(part).read_text() for part in (".crt", ".key")))
        return path

    def create_context(self, identity, purpose):
        """Return the context of a peer that presents `identity` and trusts this authority."""
        context = ssl.create_default_context(purpose, cafile=self.certificate)
        context.verify_flags = ssl.VERIFY_DEFAULT
        context.verify_mode = ssl.CERT_REQUIRED
        if identity:
            context.load_cert_chain(identity)
        return context

    @staticmethod
    def _get_key_options(name, subject):
        return f"-newkey rsa:2048 -nodes -keyout {name}.key -subj /CN={subject}"

    def _run_openssl(self, arguments):
        command = [program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=self._directory, check=True, capture_output=True)
