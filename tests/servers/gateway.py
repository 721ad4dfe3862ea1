"""A TLS front for the Temporal test server. It wants a client certificate, and notes the headers that pass."""

import asyncio
import contextlib
import datetime
import ssl
import threading
from pathlib import Path

import hpack
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PREFACE, _FRAME_HEAD, _HEADERS = 24, 9, 1


def _certify(name, issuer=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.BasicConstraints(issuer is None, None), True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    pem = serialization.Encoding.PEM
    Path(f"{name}.crt").write_bytes(builder.sign(issuer_key, hashes.SHA256()).public_bytes(pem))
    Path(f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


@contextlib.contextmanager
def gateway(target):
    authority, headers = _certify("authority"), []
    for name in ("server", "client"):
        _certify(name, authority)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="authority.crt")
    tls.load_cert_chain("server.crt", "server.key")
    tls.set_alpn_protocols(["h2"])
    tls.verify_mode = ssl.CERT_REQUIRED

    async def upward(reader, writer):
        decoder = hpack.Decoder()
        writer.write(await reader.readexactly(_PREFACE))
        while head := await reader.readexactly(_FRAME_HEAD):
            writer.write(head + (payload := await reader.readexactly(int.from_bytes(head[:3]))))
            headers.extend(decoder.decode(payload) if head[3] == _HEADERS else ())

    async def downward(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)

    async def relay(reader, writer):
        back, onward = await asyncio.open_connection(*target.split(":"))
        with contextlib.suppress(EOFError, OSError), contextlib.closing(writer), contextlib.closing(onward):
            await asyncio.gather(upward(reader, onward), downward(back, writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    settings = {
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": "authority.crt",
        "TEMPORAL_TLS_SERVER_NAME": "server",
        "TEMPORAL_TLS_CLIENT_CERT_PATH": "client.crt",
        "TEMPORAL_TLS_CLIENT_KEY_PATH": "client.key",
    }
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", settings, headers
    finally:
        loop.call_soon_threadsafe(server.close)
