"""gsda export"""

from argparse import Namespace

from gsda.data.adversarial import export_npz, export_ply, read_set


def run(options: Namespace) -> None:
    one = read_set(options.shards, options.name)
    (export_npz if options.out.suffix.lower() == ".npz" else export_ply)(options.out, one)
    print(f"Wrote {len(one.ids)} attacks to {options.out}")
