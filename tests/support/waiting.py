"""Waiting for conditions, not for seconds."""

import asyncio
import inspect


async def eventually(check, timeout=30):
    """Call `check`, sync or async, until it returns something true, and return that.

    A failed `assert` inside it counts as "not yet". Any other exception ends the wait.
    """
    __tracebackhide__ = True
    last, pause = "no answer", 0.01
    try:
        async with asyncio.timeout(timeout) as limit:
            while True:
                try:
                    value = check()
                    if inspect.isawaitable(value):
                        value = await value
                    if value:
                        return value
                    last = repr(value)
                except AssertionError as failure:
                    last = f"AssertionError: {failure}"
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, 0.2)
    except TimeoutError:
        if not limit.expired():
            raise
    name = getattr(check, "__qualname__", check)
    raise AssertionError(f"{name} was not true within {timeout} s; it last gave {last}")
