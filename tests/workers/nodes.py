"""Nodes that do what ordinary Python programs do. A real worker serves them."""

import asyncio
import contextvars
import decimal
import functools
import multiprocessing
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

from flowkeel.sdk import NodeError, Sensitive, TaskContext, node

decimal.getcontext().prec = 20
WHO = contextvars.ContextVar("who", default="nobody")


def plainly_decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **named):
        WHO.set("the decorator")
        return function(*args, **named)

    return wrapper


async def greet(word: str = "hello"):
    await asyncio.sleep(0)
    return f"{word} from {WHO.get()}"


class Greeter:
    async def __call__(self):
        return await greet()


class Later:
    def __await__(self):
        return greet().__await__()


async def forgets_to_await():
    return greet()


decorated = node("t.decorated")(plainly_decorated(greet))
partly = node("t.partial")(functools.partial(greet, word="hi"))
callable_object = node("t.object")(Greeter())
awaitable = node("t.awaitable")(lambda: Later())
unawaited = node("t.unawaited")(forgets_to_await)


@node("t.generator")
@plainly_decorated
def generator():
    yield 1


@node("t.decorated_waits")
@plainly_decorated
async def decorated_waits(task: TaskContext):
    await task.stream("started")
    await asyncio.Event().wait()


class Abort(BaseException):
    pass


@node("t.exit")
async def leave(error: str, within: str):
    async def library():
        raise {each.__name__: each for each in (SystemExit, KeyboardInterrupt, GeneratorExit, Abort)}[error]

    if within == "gather":
        await asyncio.gather(library(), asyncio.sleep(0))
    elif within == "group":
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(library())
    else:
        await library()


async def raising(error):
    raise error


@node("t.group")
async def group(also_broken: bool):
    async def inner():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(raising(NodeError("declined", "the bank said no")))
            if also_broken:
                tasks.create_task(raising(KeyError("sku")))

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(inner())


@node("t.secret_group")
async def secret_group(card: Sensitive[str]):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(raising(KeyError(card[3:])))


def meddle():
    found = [decimal.getcontext().prec, WHO.get()]
    decimal.getcontext().prec = 2
    WHO.set("an earlier task")
    return found


meddle_in_thread = node("t.meddle_in_thread")(meddle)


@node("t.meddle_on_loop")
async def meddle_on_loop():
    return meddle()


@node("t.child")
def child(method: str):
    process = multiprocessing.get_context(method).Process(target=time.sleep, args=(60,))
    process.start()
    process.terminate()
    process.join(20)
    process.kill()
    quick = multiprocessing.get_context(method).Process(target=int)
    quick.start()
    quick.join(20)
    return [process.exitcode, quick.exitcode]


@node("t.own_pool")
async def own_pool():
    with ProcessPoolExecutor(1) as pool:
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 10)


@node("t.hang")
def hang():
    threading.Event().wait()


@node("t.deaf")
async def deaf():
    while True:
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            continue


@node("t.pid")
def pid():
    return os.getpid()


@node("t.pooled", processes=1)
def pooled(task: TaskContext, act: str):
    if act == "hold the GIL":
        task.stream([os.getpid(), subprocess.Popen(["sleep", "60"]).pid])
        re.match(r"(a+)+$", "a" * 64 + "b")
    elif act == "wait":
        task.stream(os.getpid())
        return task.wait_for_stop(60)
    elif act == "crash":
        os._exit(7)
    elif act == "decline":
        raise NodeError("declined", details={"limit": 5})
    return os.getpid()


@node("t.pooled_async", processes=1)
async def pooled_async():
    await asyncio.gather(asyncio.to_thread(sys.exit, 3))
