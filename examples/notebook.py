# %% Set up a search, and draw the graph that each node will go through.
from cliffguard.graph import Run, Search

search = Search("circle-packing", nodes=3)
print(search.graph.get_graph().draw_mermaid())

# %% Follow it. `search.run()` and `await search.arun()` do the same silently.
for event in search.stream():
    if event.kind == "node":
        print(f"{event.done}/{event.total}", event.node.name, event.node.status, event.node.metric)

# %% Read the result. As a cell's last line, `run` shows a table.
run = Run(search.out)
print(*run.conclusion, sep="\n")
print(run.best.code_content)
