"""Nothing that was acknowledged is lost."""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.gateway.nodes import Pacs, free_port, gateway, store, until
from tests.gateway.studies import mr_series, predecessors, sources
from tests.serving import serving

STUDIES, KILLS = 50, 8


def test_fifty_studies_survive_kills_and_outages(repository, tmp_path):
    rng, pacs, port, server_port = random.Random(0), Pacs(), free_port(), free_port()
    studies = [mr_series(number, rng.randint(1, 4)) for number in range(STUDIES)]
    flags = ["--model", "shapes", "--server", f"127.0.0.1:{server_port}", "--send", pacs.address]
    flags += ["--port", port, "--settle", 0.2]
    unsent, acknowledged, server = [it for study in studies for it in study], [], ExitStack()

    def send(count):
        """As a PACS does, it never repeats an image that was acknowledged."""
        batch = unsent[:count]
        for image, status in zip(batch, store(port, batch), strict=True):
            if status == 0:
                acknowledged.append(image)
                unsent.remove(image)

    def start_server():
        return server.enter_context(serving("--repository", repository, "--port", server_port))

    def answered():
        found = {frozenset(sources(it)) for it in pacs.received if it.Modality == "SR"}
        return all(frozenset(it.SOPInstanceUID for it in study) in found for study in studies)

    with server, pacs, ThreadPoolExecutor(1) as sender:
        running = start_server()
        for life in range(KILLS):
            with gateway(tmp_path, *flags) as node:
                had = len(pacs.received)
                sending = sender.submit(send, 18)
                # Each life ends while it receives, or else while it answers and delivers.
                if life % 2 and life not in (3, 5):
                    until(lambda had=had: len(pacs.received) > had)
                else:
                    stored = rng.randint(2, 12)
                    until(lambda it=node, at=stored: it.count("objects_total") >= at)
                if life == 2:
                    pacs.stop()
                if life == 4:
                    running.process.kill()
                    server.close()
                    pacs.start()
                if life in (3, 5):
                    until(lambda it=node: it.logged("postponed"))
                time.sleep(rng.uniform(0, 0.3) * (life % 2))
                node.process.kill()
                sending.result()
            if life == 5:
                running = start_server()
        assert len(acknowledged) > 30

        pacs.stop()
        server.close()
        with gateway(tmp_path, *flags) as node:
            while unsent:
                send(50)
            start_server()
            until(lambda: node.count("deliveries_total", outcome="postponed"))
            pacs.start()
            until(answered, 300)
            node.rest()
            assert not node.count("failed_series")

    by_content, by_uid = defaultdict(set), defaultdict(list)
    for it in pacs.received:
        by_uid[it.SOPInstanceUID].append(it)
        if it.Modality == "SR":
            by_content[frozenset(sources(it))].add(it.SOPInstanceUID)
    assert all(len(uids) == 1 for uids in by_content.values())
    assert all(copy == copies[0] for copies in by_uid.values() for copy in copies)
    assert len(by_uid) == 2 * len(by_content)
    for study in studies:
        chain = {it.SOPInstanceUID: it for it in pacs.objects(study[0], "SR")}
        reports = sorted(chain.values(), key=lambda it: len(sources(it)))
        assert [predecessors(it) for it in reports] == [
            set(),
            *({it.SOPInstanceUID} for it in reports[:-1]),
        ]
