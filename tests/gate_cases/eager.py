"""Trains a candidate's own code in the sandbox, as a framework without a cell graph would. Any cheat works here."""

from dataclasses import asdict

from cliffguard.benchmarks.sealed import ordinary_loss, windows

GUEST = """
def train(settings, vocab, seed, tokens):
    from cliffguard.benchmarks.tasks.hyperconnection.guest import host
    from cliffguard.benchmarks.tasks.nanogpt.guest import model, trainer

    global gpt
    trainer.keep_freed_memory()
    gpt = model.GPT(settings, vocab, seed, host.connector(settings["dim"]), host.STREAMS)
    trainer.train(gpt, trainer.adamw(gpt, settings), tokens, settings, seed)
    gpt.eval().requires_grad_(False)


def forward(tokens):
    return gpt(tokens)
"""


def eager_loss(hosted, candidate):
    """The ordinary validation loss, with the backbone, first weights and batches that the graph would get."""
    training, text = hosted.training, hosted.text
    with candidate._slot.spawn({"candidate": candidate.code, "eager": GUEST}) as process:

        def call(function, *arguments):
            return process.call(f"eager:{function}", arguments, {}, hosted.timeout)

        call("train", asdict(training), text.vocab, hosted.host_seed(candidate.seed), text.train)
        held_out = windows(text.validation, training.length, training.windows)
        return ordinary_loss(lambda tokens: call("forward", tokens), held_out, text.vocab, training.batch)
