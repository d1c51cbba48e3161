import subprocess

RSA, EC = "rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256"


def openssl(folder, arguments):
    subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)


def make_authority(folder, name="ca"):
    files = f"-out {name}.pem -keyout {name}.key"
    usage = "-addext keyUsage=keyCertSign"
    openssl(folder, f"req -x509 -newkey {EC} -nodes -subj /CN={name} {usage} {files}")


def make_certificate(folder, name, *, ca="ca", kind=EC, host="localhost", usage=None):
    """Create a signed certificate, and return the command-line options that name it."""
    extensions = [
        "basicConstraints=CA:FALSE",
        f"subjectAltName=DNS:{host}",
        f"extendedKeyUsage={usage or 'serverAuth,clientAuth'}",
    ]
    openssl(
        folder,
        f"req -x509 -newkey {kind} -nodes -subj /CN={name} -CA {ca}.pem -CAkey {ca}.key "
        f"-out {name}.pem -keyout {name}.key -addext {' -addext '.join(extensions)}",
    )
    return tls_options(folder, name)


def tls_options(folder, name):
    files = {"ca": "ca.pem", "cert": f"{name}.pem", "key": f"{name}.key"}
    return [f"--tls-{option}={folder / file}" for option, file in files.items()]


def use_older_form(folder, name):
    """Convert a certificate's key to the format that OpenSSL 1 and cfssl write."""
    openssl(folder, f"pkey -in {name}.key -traditional -out converted.key")
    (folder / "converted.key").replace(folder / f"{name}.key")


def make_empty_distribution(folder):
    """Create a distribution whose jars have the right names but are empty."""
    for jar in ("lib/storm-server-2.8.3.jar", "lib-worker/storm-client-2.8.3.jar"):
        (folder / jar).parent.mkdir(parents=True)
        (folder / jar).write_bytes(b"PK\x05\x06" + bytes(18))
    return folder
