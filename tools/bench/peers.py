"""N durable steps that do nothing, in DBOS or LangGraph. Runs in the peers' own environment.

Usage: peers.py dbos|langgraph chain|fanout N FOLDER
"""

import asyncio
import json
import operator
import os
import sys
import time
from importlib.metadata import version
from typing import Annotated, TypedDict

WIDTH = 8


def dbos(shape, folder):
    from dbos import DBOS

    @DBOS.step()
    def nothing():
        return 1

    @DBOS.step()
    async def nothing_async():
        return 1

    @DBOS.workflow()
    def chain(count):
        return sum(nothing() for _ in range(count))

    # Steps of one workflow are DBOS's cheapest way to run side by side.
    @DBOS.workflow()
    async def fanout(count):
        widths = [min(WIDTH, count - start) for start in range(0, count, WIDTH)]
        return sum([sum(await asyncio.gather(*(nothing_async() for _ in range(width)))) for width in widths])

    DBOS(config={"name": "benchmark", "system_database_url": f"sqlite:///{folder}/dbos.db", "log_level": "ERROR"})
    DBOS.launch()
    loop = asyncio.new_event_loop()
    return chain if shape == "chain" else lambda count: loop.run_until_complete(fanout(count))


def langgraph(shape, folder):
    import sqlite3

    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Send

    class Tally(TypedDict):
        wanted: int
        done: Annotated[int, operator.add]

    # One node for every step, so that the size of the graph costs the peer nothing.
    graph = StateGraph(Tally).add_node("nothing", lambda _: {"done": 1})
    if shape == "chain":
        graph.add_edge(START, "nothing")
        graph.add_conditional_edges("nothing", lambda tally: "nothing" if tally["done"] < tally["wanted"] else END)
    else:
        graph.add_conditional_edges(START, lambda tally: [Send("nothing", tally)] * tally["wanted"])
    app = graph.compile(checkpointer=SqliteSaver(sqlite3.connect(f"{folder}/graph.db", check_same_thread=False)))

    def run(count):
        config = {"configurable": {"thread_id": str(count)}, "recursion_limit": 2 * count, "max_concurrency": WIDTH}
        return app.invoke({"wanted": count, "done": 0}, config, durability="sync")["done"]

    return run


if __name__ == "__main__":
    peer, shape, count, folder = sys.argv[1:]
    run = {"dbos": dbos, "langgraph": langgraph}[peer](shape, folder)
    run(10)
    started = time.perf_counter()
    assert run(int(count)) == int(count)
    print(json.dumps({"seconds": time.perf_counter() - started, "version": version(peer)}), flush=True)
    os._exit(0)
