import asyncio

from dropweights.engine.admission import Admission
from dropweights.engine.settings import EngineSettings


def test_a_stream_reads_on_once_anothers_waiting_message_is_dropped():
    async def scenario():
        admission, ended = Admission(EngineSettings(max_pending_bytes=100)), asyncio.Event()
        holder = asyncio.create_task(admission.wait_until_bulk(60, ended.is_set))
        await asyncio.sleep(0)
        reader = asyncio.create_task(admission.until(admission.bulk_may_read))
        await asyncio.sleep(0)
        assert not reader.done()
        holder.cancel()
        await asyncio.wait_for(reader, 5)
        assert admission.bytes == 0

    asyncio.run(scenario())
