"""Takes nodes through the LangGraph by hand, and prints the node's state after each step."""

import asyncio

from cliffguard.graph import Search


async def main():
    with Search("circle-packing") as search:
        for _ in range(3):  # the two starting nodes, and then a proposal
            async for updates in search.graph.astream({"node": None}, stream_mode="updates"):
                for step, update in updates.items():
                    node = (update or {}).get("node")
                    print(step, f"-> node {node.id}: {node.status}, {node.scores}" if node else "")


if __name__ == "__main__":
    asyncio.run(main())
