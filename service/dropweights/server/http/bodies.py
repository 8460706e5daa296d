"""Reading the files that a request carries, within a limit."""

from collections.abc import Awaitable, Callable
from io import BytesIO

from aiohttp import BodyPartReader, HttpVersion11, web
from aiohttp.http import HttpProcessingError

from dropweights.errors import InputError
from dropweights.imaging.checks import check_bytes
from dropweights.limits import Limits

_CHUNK = 2**18


async def read_image(request: web.Request, limits: Limits) -> bytes:
    """The body, whatever type it declares, or the one file of a form."""
    in_a_form = request.content_type == "multipart/form-data"
    check_bytes((request.content_length or 0) - _CHUNK * in_a_form, limits)
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise InputError("the body has a Content-Encoding; send the file as it is")
    if request.version == HttpVersion11 and "Expect" in request.headers:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        if not in_a_form:
            return await _collect(request.content.readany, limits)
        form = await request.multipart()
        if not isinstance(part := await form.next(), BodyPartReader):
            raise InputError("the form holds no file; send the file as the body")
        content = await _collect(lambda: part.read_chunk(_CHUNK), limits)
        if await form.next():
            raise InputError("the form holds several parts; send one file")
        return content
    # aiohttp's parsers raise all of these for a body that is malformed.
    except (HttpProcessingError, web.RequestPayloadError, ValueError, AssertionError, LookupError):
        raise InputError("the body is not valid HTTP or form data; send it again") from None


async def _collect(read: Callable[[], Awaitable[bytes]], limits: Limits) -> bytes:
    content = BytesIO()
    while chunk := await read():
        content.write(chunk)
        check_bytes(content.tell(), limits)
    return content.getvalue()
