"""Times a batch of a nested bucket of mixed scenes: python -m tests.benchmarks.bucket --help."""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import sogstream
from tests.support.bucket import upload
from tests.support.synthetic import make_scene, write_streamed


def write_mixed(root, scenes, splats):
    """Of every ten scenes, seven are bundles, two are folders and one is streamed."""
    with tempfile.TemporaryDirectory() as name:
        kinds = [Path(name, str(kind)) for kind in range(10)]
        for kind, path in enumerate(kinds):
            scene = make_scene(splats, seed=kind, version=1 + kind % 3, bands=kind % 4)
            if kind < 7:
                scene.write_bundle(path / "scene.sog")
            elif kind < 9:
                scene.write_folder(path / "scene")
            else:
                half = make_scene(splats // 2)
                write_streamed(path / "scene", [[half, half], [half]])
        for index in range(scenes):
            folder = root / f"customer-{index // 50}/site-{index}"
            shutil.copytree(kinds[index % 10], folder, copy_function=os.link)
    return root


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=1000)
    parser.add_argument("--splats", type=int, default=10_000, help="in each scene")
    parser.add_argument("--to", default="zarr", help="the format of the results")
    parser.add_argument("--s3", action="store_true", help="from and to moto, on loopback")
    parser.add_argument("--cluster", action="store_true", help="on two worker processes")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root, out = write_mixed(folder / "in", arguments.scenes, arguments.splats), folder / "out"
        s3 = None
        if arguments.s3:
            from tests.support.s3 import s3_server

            s3 = stack.enter_context(s3_server())
            root, out = upload(s3, root, "in"), s3.url("out")
        if arguments.cluster:
            from distributed import Client

            local = {"host": "127.0.0.1", "dashboard_address": None}
            stack.enter_context(Client(n_workers=2, threads_per_worker=2, **local))

        def convert():
            options = {"recursive": True, "to": arguments.to, "processes": not arguments.cluster}
            return Counter(one.status for one in sogstream.convert_many(root, out, **options))

        jobs = {
            "find": lambda: len(sogstream.find(root)),
            "first run": convert,
            "rerun": convert,
            "catalog": lambda: len(sogstream.catalog(root, recursive=True)),
        }
        for name, job in jobs.items():
            requests, started = len(s3.requests) if s3 else 0, time.perf_counter()
            record = {"job": name, "result": job()}
            record["seconds"] = round(time.perf_counter() - started, 2)
            if s3:
                record["requests"] = len(s3.requests) - requests
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
