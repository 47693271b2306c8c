"""An SMTP server for the tests, with TLS and login. It writes each mail that it accepts, decoded, as a JSON line.

Usage: smtp_server.py FOLDER HOST PORT starttls|implicit|none

FOLDER holds cert.pem and key.pem. While it holds a file `refuse`, that is the answer to the message data.
"""

import asyncio
import email
import email.policy
import json
import ssl
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult

folder, host, port, mode = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4]


class Handler:
    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("left@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if (folder / "refuse").exists():
            return (folder / "refuse").read_text()
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        record = {name.lower(): str(value).strip() for name, value in mail.items()}
        record.update({kind: mail.get_body([kind]).get_content() for kind in ("plain", "html")})
        record.update(rcpt=envelope.rcpt_tos, tls=server.transport.get_extra_info("ssl_object") is not None)
        with (folder / "mail.jsonl").open("a") as mailbox:
            mailbox.write(json.dumps(record) + "\n")
        return "250 queued"


def authenticate(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"audit", b"smtp-pa$word"), handled=False)


async def main():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    starttls = mode == "starttls"

    def session():
        return SMTP(Handler(), hostname="mail.test", tls_context=tls if starttls else None, require_starttls=starttls,
                    authenticator=authenticate, auth_required=mode != "none", auth_require_tls=starttls)

    implicit_tls = tls if mode == "implicit" else None
    server = await asyncio.get_running_loop().create_server(session, host, port, ssl=implicit_tls)
    await server.serve_forever()


asyncio.run(main())
