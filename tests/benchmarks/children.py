"""Work in a child process. A benchmark stays small, since its children's peaks include its size."""

import subprocess
import sys


def output_of(function, *arguments):
    """What a module's function prints when it is called with these arguments, as strings."""
    module, name = sys.modules[function.__module__].__spec__.name, function.__name__
    program = f"from {module} import {name}; {name}(*{[str(one) for one in arguments]})"
    return subprocess.check_output([sys.executable, "-c", program], text=True)


def psnr_of(source, *results):
    """The PSNR of each result's pictures against the source's."""
    return [float(word) for word in output_of(_print_psnr, source, *results).split()]


def _print_psnr(source, *results):
    import sogstream
    from tests.support.quality import cameras, pictures, psnr

    scene = sogstream.open(source)
    views = cameras(scene)
    reference = pictures(scene, views)
    print(*(psnr(reference, pictures(sogstream.open(one), views)) for one in results))
