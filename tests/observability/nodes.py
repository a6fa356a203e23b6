import logging

import structlog

from flowkeel.sdk import node


@node("t.talk")
def talk():
    logging.getLogger("shop").warning("from logging")


@node("t.crash")
async def crash():
    structlog.get_logger().info("from structlog")
    raise ValueError("it broke")
