"""The report's page, in a real browser."""

import re

import pytest
from helpers import cannot, offline

from testpool import bigqueue, daemons, picture

NASTY = "<img src=https://example.org/x onerror=alert(1)></h3><script>document.title=1</script>"


@pytest.mark.parametrize(("owners", "plots"), [(300, 2 + 12), (1, 1)])
def test_it_renders_loads_nothing_and_keeps_an_owners_text_as_text(tmp_path, owners, plots):
    site = list(picture.made_up_site(owners))
    first = site[0].jobs[0]
    site[0].jobs.append(
        {
            "ProcId": 99,
            **bigqueue.killed(
                first["RequestMemory"], RequestCpus=10**5, EnteredCurrentStatus=first["EnteredCurrentStatus"]
            ),
        }
    )
    site[0].shared.update(Cmd=f'"{NASTY}"', AcctGroup=f'"{NASTY}"')
    bigqueue.write_history(tmp_path / "history", site)
    offline("report", "--ads", tmp_path / "history", "--by", "AcctGroup", "--html", tmp_path / "page.html")

    try:
        shown = picture.in_a_browser(tmp_path / "page.html", "--dump-dom")
    except daemons.NoPool as error:
        cannot(str(error))

    assert (shown.count("<svg"), "<title>What memory holds cost</title>" in shown) == (plots, True)
    assert ("&lt;img src=https://example.org/x" in shown, "<img" in shown) == (True, False)
    assert re.findall(r"<[^>]*\b(?:src|href)=|url\(|@import", shown) == []
