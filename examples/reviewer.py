"""A reviewer of your own. Only a node that it scores 3 or more can win."""

from cliffguard.agents import Reviewer
from cliffguard.graph import Search
from cliffguard.knowledge import Review


class Brevity(Reviewer):
    name = "brevity"
    threshold = 3

    # Leave this method out and set `instructions`, and the search's model writes the review.
    def review(self, context):
        lines = len(context.node.code_content.splitlines())
        return Review(score=max(1, 5 - lines // 60), text=f"It has {lines} lines.")


if __name__ == "__main__":
    run = Search("circle-packing", nodes=3, roles=[Brevity()]).run()
    for node in run.nodes:
        for review in node.reviews:
            print(review.reviewer, review.score, review.text)
