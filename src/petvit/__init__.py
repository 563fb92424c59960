"""From raw brain PET to a cross-validated Alzheimer's classifier. For research only.

`__init__.pyi` lists the public names. Each is imported on first use, so that `petvit --help` does
not wait for torch.
"""

from petvit.startup import importing


def __getattr__(name: str) -> object:
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'petvit' has no attribute {name!r}")
    import lazy_loader  # only here, since training must run where torch and timm are all there is

    load, _, public_names = lazy_loader.attach_stub(__name__, __file__)
    with importing(freeze=False):
        return public_names if name == "__all__" else load(name)


def __dir__() -> object:
    return __getattr__("__all__")
