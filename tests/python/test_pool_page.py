"""A real pool, in `coord web`."""

import coord as api
import pytest
from browser import CHROMIUM, Browser
from coord.testing import Pool
from web import PROMTOOL, Web


@pytest.mark.skipif(not (CHROMIUM and PROMTOOL), reason="Chromium and promtool are needed")
def test_the_page_shows_hosts_slots_clients_and_the_queue(coord):
    @api.remote(cpus=2)
    class Rollout:
        def __init__(self):
            print("rolling out")

    with Pool(cpus=3, gpus=1) as pool, Browser() as browser:
        actors = [Rollout(), Rollout(wait=False)]
        status = pool.wait_for(lambda now: now.actors and now.queue)
        web = Web(coord, "--join", pool.address, "--token-file", pool.token_file)
        tab = browser.tab().open(web.url)
        assert tab.each("#pool .tiles b")[:2] == ["2 of 3", "0 of 1"]
        hosts, clients, running, queue = tab.each("#pool .cards > *", "e.innerText")
        assert pool.agents[0] in hosts and status.actors[0].client in clients
        assert status.actors[0].name in running and status.queue[0].why in queue
        tab.each("#pool [data-log]", "e.click()")
        tab.expect("#log", "rolling out")
        assert "coord_pool_free_cpus 1" in web.checked_metrics()
        del actors
        tab.expect("#pool", "No actor waits for a slot.")
        assert not tab.complaints
