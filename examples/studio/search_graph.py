"""The graph that langgraph.json names. Its run folder and sandbox are made at the first invocation."""

from cliffguard.graph import Search

graph = Search("circle-packing").graph
