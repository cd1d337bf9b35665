import os

from gmh_jax.runtime.compilation_cache import prune_cache


def test_prune_cache_deletes_least_recently_used_files(tmp_path):
    (tmp_path / "autotuning").mkdir()
    for name, (access_time, write_time) in {"a": (1, 1), "b": (9, 2), "autotuning/c": (3, 3), "d": (4, 4)}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (access_time, write_time))
    prune_cache(tmp_path, 25)
    assert {file.name for file in tmp_path.rglob("*") if file.is_file()} == {"b", "d"}
