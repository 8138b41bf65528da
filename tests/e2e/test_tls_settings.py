"""Links do not depend on the system's openssl.cnf."""

import pytest

CALLS = """
    return coord.experiment { groups = { g = { count = 2, run = function(w)
      local answer = coord.call("g/" .. 1 - w.rank, "coord.ping")
      coord.barrier("end"):wait()
      return answer
    end } } }
"""

SETTINGS = [
    "MaxProtocol = TLSv1.2",
    "Protocol = -TLSv1.3",
    "CipherString = DEFAULT@SECLEVEL=4",
    "CipherString = DEFAULT@SECLEVEL=5",
    "VerifyMode = Require",
    "Ciphersuites = TLS_AES_256_GCM_SHA384",
    "Groups = P-384",
    "SignatureAlgorithms = RSA+SHA1",
    "Options = AllowNoDHEKEX,-SessionTicket,-AntiReplay,-MiddleboxCompat",
    "NumTickets = 5",
    "RecordPadding = 512",
]


@pytest.mark.parametrize("setting", SETTINGS)
def test_links_work_whatever_the_systems_settings_say(coord, setting):
    sections = "openssl_conf = all\n[all]\nssl_conf = ssl\n[ssl]\nsystem_default = system\n[system]"
    path = coord.write(f"{sections}\n{setting}\n", "openssl.cnf")
    run = coord.run(CALLS, "--transport", "tls", env={"OPENSSL_CONF": str(path)})
    assert run.workers["g/0"]["result"] == "pong"
