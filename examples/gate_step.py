"""A gate of your own, between the task's probes and the benchmark."""

from cliffguard.benchmarks import Invalid
from cliffguard.graph import Search, Step


class NoHopping(Step):
    name = "no_hopping"
    after = "harness"

    def run(self, state):
        code = state["node"].code_content
        if "def hop(" in code or "def relocate(" in code:
            raise Invalid("Use restarts only: this study is about the starting layout.")
        return {"lines": len(code.splitlines())}


if __name__ == "__main__":
    run = Search("circle-packing", nodes=6, workers=1, steps=[NoHopping()]).run()
    for node in run.nodes:
        print(node.id, node.status, node.stopped_by, node.extras)
