"""An observer of your own, whose notes the operators read. Usage: python observer.py MODEL [BASE_URL]"""

import sys

from cliffguard.agents import Observer
from cliffguard.graph import Search


class Gap(Observer):
    # Leave this method out and set `instructions`, and the search's model writes the note.
    def observe(self, context):
        if best := context.ledger.standings.best():
            return f"Node {best.id} leads, {2.635983 - best.metric:.6f} short of the best known packing."
        return None


if __name__ == "__main__":
    model, base_url = [*sys.argv[1:], None][:2]
    run = Search("circle-packing", nodes=3, workers=1, model=model, base_url=base_url, roles=[Gap()]).run()
    for note in run.notes:
        print(note.node, note.text)
