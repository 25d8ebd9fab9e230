"""One launch of a search, from opening its run folder to closing it."""

from contextlib import ExitStack, closing
from pathlib import Path

from ..agents.models.client import ModelClient
from ..agents.roles.context import Contexts
from ..benchmarks import InputError
from ..knowledge import Ledger, Store
from . import conditions, run_folder
from .inheritance import inheritance
from .progress import Progress
from .resources import Resources
from .review_policy import ReviewPolicy
from .steps.benchmark import Benchmark
from .steps.prior_art import PriorArt
from .steps.select import Selector
from .strategies import make_strategy
from .trials import Trials
from .variants import Variants


class Launch:
    """Makes the services that steps are handed, and holds them open. It has no behaviour of its own."""

    def __init__(self, resources: Resources, folder: Path, resuming: bool) -> None:
        """Blocks while it sets up. Whatever can refuse the search does so before its folder is made."""
        self.settings = settings = resources.settings
        with ExitStack() as cleanup:
            if resuming:
                cleanup.callback(run_folder.lock(folder).release)
            else:
                run_folder.refuse_existing(folder, resources.task)
            self.task, self.team = resources.task, resources.team
            try:
                self.team.check_ready()
            except InputError as error:
                for note in self.task.notes:  # one may name the model that the task's own config has
                    error.add_note(note)
                raise
            self.strategy, prompts = make_strategy(settings.strategy, self.task.directions), resources.prompts
            endpoints, self.prompt_tokens = resources.endpoints, resources.prompt_tokens
            leaders, lessons = inheritance(None if resuming else settings.from_run, self.task)
            starts = [] if resuming else run_folder.starting_nodes(self.task, settings, leaders)
            stores = cleanup.enter_context(ExitStack())  # closed after the jobs, whose threads write to the store
            cleanup.callback(resources.close)
            self.jobs = resources.jobs
            self.info = conditions.describe(resources, self.team.thresholds(), self.jobs.sandbox.device, str(folder))
            for endpoint in endpoints.values():
                endpoint.chat  # noqa: B018 (its slow import runs while the sandbox warms up on another core)
            compares = any(reviewer.prior_art for reviewer in self.team.reviewers)
            if compares:
                resources.retriever.search(self.task.name)  # loads the embedding model, which may be missing
            self.only_confirms = False  # the task was mended, so its scores must not meet those of the search
            if resuming:
                store = stores.enter_context(closing(Store(folder, holds_lock=True)))
                self.only_confirms = conditions.continue_run(Ledger(store), self.info, resources)
                store.keep_secret(resources.secret)
            else:
                stores.callback(run_folder.lock(folder).release)
                run_folder.refuse_existing(folder, self.task)
                store = Store.create(folder, self.info, starts, resources.secret, self.task.layout.tree, lessons)
                stores.callback(store.close)
            self.ledger = ledger = Ledger(store)
            self.models = ModelClient(endpoints, store, settings.max_cost, lambda text: self.progress.note(text))
            resources.scorer_calls.models = self.models
            self.progress = Progress(ledger, self.models.budget, settings.nodes)
            self.best_file = run_folder.BestFile(ledger, folder)
            self.variants = Variants(self.jobs, store)
            has_tools = prompts.has_unshown if settings.tools is None else settings.tools
            self.contexts = Contexts(
                self.task,
                settings.mode,
                settings.seed,
                settings.model,
                ledger,
                prompts,
                self.models,
                retriever=resources.retriever if compares else None,
                trial=self.variants.beside if has_tools else None,
            )
            self.trials = Trials(self.jobs, store, resources.opened_files)
            self.review_policy = policy = ReviewPolicy(ledger, self.team, self.strategy, settings.confirm_leaders)
            self.progress.spending.last_reviews = policy.reviews_at_the_end()
            self.selector = Selector(ledger, self.strategy, self.team, policy, self.progress, settings.seed)
            self.benchmark = Benchmark(ledger, self.jobs, self.trials, self.progress, self.strategy, settings.racing)
            if compares:
                self.prior_art = PriorArt(ledger, resources.retriever)
            self.close = cleanup.pop_all().close
