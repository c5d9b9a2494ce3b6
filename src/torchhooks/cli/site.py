import os
from argparse import Namespace

from ..settings.layers import load_settings
from ..site.cache import Cache, default_folder
from ..site.command import audit_site
from ..site.listing import Listing
from ..site.module import Module, Options, Progress


def run(arguments: Namespace) -> int:
    def modules(options: Options, jobs: int, progress: Progress) -> list[Module]:
        globs = [*arguments.globs, *arguments.without] if arguments.globs else []
        if arguments.slurm:
            from ..site.slurm import listed_by_slurm

            store = Cache(arguments.cache or default_folder(os.environ))
            return listed_by_slurm(globs, options, store, arguments.node_setup)
        return Listing(os.environ, options, jobs, progress).selected_modules(globs)

    return audit_site(arguments, load_settings(arguments.config), modules, "shell")
