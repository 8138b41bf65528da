"""coord as it is installed: its libraries, headers and packages, used from outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import BUILD, ROOT

HERE = Path(__file__).parent
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
LIBDIR = CACHE["CMAKE_INSTALL_LIBDIR"]
SANITIZE = [f"-fsanitize={CACHE['COORD_SANITIZE']}"] if CACHE["COORD_SANITIZE"] else []
STRICT = ["-Wall", "-Wextra", "-Werror"]


def call(*words, cwd=None, **env):
    done = subprocess.run(
        [str(word) for word in words],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in env.items()},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, f"{words}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since, to a path with a space."""
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def pkg_config(prefix, *words):
    return shlex.split(call("pkg-config", *words, PKG_CONFIG_PATH=prefix / LIBDIR / "pkgconfig"))


def build_project(source, prefix, folder):
    flags = " ".join(STRICT + ["-Wno-unused-parameter"] + SANITIZE)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={flags}"]
    call("cmake", "-S", source, "-B", folder, "-G", "Ninja", *options)
    call("cmake", "--build", folder)


def assert_smallest_runs(host, prefix, folder, **env):
    script = prefix / "share/doc/coord/examples/embed/smallest.lua"
    assert "[asker/2] 2 squared is 4" in call(host, script, cwd=folder, **env)


def assert_examples_work(prefix, folder):
    examples = prefix / "share/doc/coord/examples"
    build_project(examples / "embed", prefix, folder / "hosts")
    assert_smallest_runs(folder / "hosts/smallest", prefix, folder)
    simulator = [folder / "hosts/simulator", examples / "embed/simulator.lua", "steps=1"]
    assert "has 50.0000 of 100" in call(*simulator, cwd=folder)
    assert "became" in call(prefix / "bin/coord", "run", examples / "gala_protocol.lua", cwd=folder)


def symbols(library, *options):
    lines = call("nm", "--defined-only", "--format=posix", *options, library).splitlines()
    names = {line.split()[0] for line in lines if not line.endswith(":")}
    return {name for name in names if not name.startswith("__odr_asan")}


def test_the_libraries_export_the_committed_list_and_no_more(prefix):
    listed = set((HERE / "symbols.txt").read_text().split())
    assert all(name.startswith("coord_") for name in listed)
    for name in "coord", "coord-lua":
        own = {s for s in listed if s.startswith("coord_lua_") == (name == "coord-lua")}
        library = prefix / LIBDIR / f"lib{name}"
        assert symbols(f"{library}.so", "--dynamic") == own, "see tests/embed/symbols.txt"
        assert symbols(f"{library}.a", "--extern-only") == own
        assert f"[lib{name}.so.0]" in call("readelf", "--dynamic", f"{library}.so")
    assert (
        "lua" not in call("readelf", "--dynamic", prefix / LIBDIR / "libcoord.so").split("\n", 2)[2]
    )


def test_the_headers_declare_what_is_exported(prefix):
    text = "".join(header.read_text() for header in (prefix / "include/coord").iterdir())
    declared = set(re.findall(r"^COORD_API[^(;]*?(\w+)\(", text, re.MULTILINE))
    assert declared == set((HERE / "symbols.txt").read_text().split())


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++11"])
def test_each_header_compiles_alone_and_includes_no_other_librarys(prefix, tmp_path, compiler):
    standard = {"math.h", "stdbool.h", "stddef.h", "stdint.h"}
    sources = []
    for header in (prefix / "include/coord").iterdir():
        included = re.findall(r'#include [<"](.*)[>"]', header.read_text())
        assert all(name in standard or name.startswith("coord/") for name in included), header
        sources.append(tmp_path / f"{header.stem}.c")
        sources[-1].write_text(f"#include <coord/{header.name}>\n" * 2)
    options = [*STRICT, "-pedantic", "-fsyntax-only", "-I", prefix / "include"]
    call(*compiler.split(), *options, *sources)


def test_the_examples_build_with_find_package_and_run(prefix, tmp_path):
    assert_examples_work(prefix, tmp_path)


def test_a_cpp_program_links_to_the_engine_alone_with_pkg_config(prefix, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "coord")
    call("c++", *STRICT, *SANITIZE, HERE / "alone.cpp", "-o", tmp_path / "alone", *flags)
    assert call(tmp_path / "alone", LD_LIBRARY_PATH=prefix / LIBDIR) == "3\n"


def test_the_command_is_a_host_of_the_public_api(prefix, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "coord-lua")
    call("cc", *SANITIZE, ROOT / "bindings/lua/main.c", "-o", tmp_path / "own", *flags)
    words = [tmp_path / "own", "run", ROOT / "examples/gala_protocol.lua"]
    assert "became" in call(*words, cwd=tmp_path, LD_LIBRARY_PATH=prefix / LIBDIR)


def test_an_applications_modules_reach_every_state_that_its_command_makes(prefix, tmp_path):
    (tmp_path / "own.c").write_text("""
        #include <coord/lua.h>
        static int open_own(struct lua_State *L) { return 0; }
        static const coord_lua_module modules[] = {{"own", open_own}, {0}};
        int main(int argc, char **argv) { return coord_lua_main(argc, argv, modules); }
    """)
    (tmp_path / "script.lua").write_text("""
        local own = require "own"
        return require("coord").experiment {
          groups = { w = { count = 3, per_process = 2, run = function() print(own) end } },
        }
    """)
    flags = pkg_config(prefix, "--cflags", "--libs", "coord-lua")
    call("cc", *SANITIZE, tmp_path / "own.c", "-o", tmp_path / "own", *flags)
    for command in "run", "sim":
        words = [tmp_path / "own", command, "script.lua"]
        assert call(*words, cwd=tmp_path, LD_LIBRARY_PATH=prefix / LIBDIR).count("] true") == 3


def test_a_static_host_links_with_pkg_config_and_finds_coord_on_the_path(prefix, tmp_path):
    flags = pkg_config(prefix, "--static", "--cflags", "--libs", "coord-lua")
    flags = [re.sub(r"^-l(coord.*)", r"-l:lib\1.a", flag) for flag in flags]
    call("cc", *SANITIZE, ROOT / "examples/embed/smallest.c", "-o", tmp_path / "host", *flags)
    assert "libcoord" not in call("readelf", "--dynamic", tmp_path / "host")
    assert_smallest_runs(tmp_path / "host", prefix, tmp_path, PATH=prefix / "bin")


def test_a_static_host_links_with_find_package(prefix, tmp_path):
    shutil.copy(ROOT / "examples/embed/smallest.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.22)
        project(host LANGUAGES C)
        find_package(coord REQUIRED COMPONENTS static)
        add_executable(host smallest.c)
        target_link_libraries(host coord::lua_static)
    """)
    build_project(tmp_path, prefix, tmp_path / "made")
    assert "libcoord" not in call("readelf", "--dynamic", tmp_path / "made/host")
    assert_smallest_runs(tmp_path / "made/host", prefix, tmp_path, PATH=prefix / "bin")


@pytest.mark.skipif(not (BUILD / "lib/libcoord_cuda.so").exists(), reason="built without nvcc")
def test_the_installed_command_and_library_load_the_installed_cuda_plugin(prefix, tmp_path):
    (tmp_path / "gpu.lua").write_text("""
        local coord = require "coord"
        pcall(coord.tensor, "f32", { 1 }, { device = "cuda:0" })
        print(io.open("/proc/self/maps"):read("a"))
        return coord.experiment {}
    """)
    flags = pkg_config(prefix, "--cflags", "--libs", "coord-lua")
    call(
        "cc",
        *SANITIZE,
        ROOT / "bindings/lua/main.c",
        "-o",
        tmp_path / "own",
        *flags,
        f"-Wl,-rpath,{prefix / LIBDIR}",
    )
    for command in prefix / "bin/coord", tmp_path / "own":
        assert str(prefix / LIBDIR / "libcoord_cuda.so") in call(
            command, "check", tmp_path / "gpu.lua"
        )


def test_the_licences_of_what_is_compiled_in_go_with_it(prefix):
    found = {path.name for path in (prefix / "share/doc/coord/licences").iterdir()}
    assert found == {"libjs-dygraphs.txt", "lua-argparse.txt"}


def test_the_man_page_and_the_completions_know_every_command(prefix):
    commands = re.findall(r"^   ([a-z]+) ", call(prefix / "bin/coord", "--help"), re.MULTILINE)
    page = (prefix / "share/man/man1/coord.1").read_text()
    assert re.findall(r"^\.SS coord (\w+)$", page, re.MULTILINE) == commands and "why" in commands
    assert r"\-\-run\-dir DIR" in page
    for name in "zsh/site-functions/_coord", "fish/vendor_completions.d/coord.fish":
        assert all(command in (prefix / "share" / name).read_text() for command in commands)

    def complete(*words):
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _coord; echo $COMPREPLY'
        return call(
            "bash", "-c", script, prefix / "share/bash-completion/completions/coord", *words
        )

    assert complete("coord", "wh") == "why\n"
    assert complete("coord", "run", "--transport", "t") == "tls\n"


UNLISTED = {"destroy", "open", "MOST_TOGETHER", "header", "line", "parse"}


def test_the_lua_annotations_name_what_there_is_and_no_more(prefix, coord):
    text = "".join(path.read_text() for path in (prefix / "share/coord/lua").iterdir())
    classes = re.findall(r"^---@class ([.\w]+).*\n((?:---@.*\n)*)", text, re.MULTILINE)
    annotated = {name: set(re.findall(r"@field (\w+)", body)) for name, body in classes}
    annotated["coord"] |= set(re.findall(r"^function coord\.(\w+)", text, re.MULTILINE))
    found = coord.run(HERE / "names.lua").result
    assert len(found) > 12
    for name, names in found.items():
        assert annotated[name] == set(names) - UNLISTED, name


def test_the_examples_require_only_modules_that_are_annotated(prefix):
    text = "".join(path.read_text() for path in (prefix / "share/coord/lua").iterdir())
    scripts = "".join(path.read_text() for path in (ROOT / "examples").rglob("*.lua"))
    required = set(re.findall(r'require[ (]"((?:coord|serving)\b[.\w]*)"', scripts))
    assert {"coord", "serving"} < required <= set(re.findall(r"^---@meta (\S+)", text, re.M))


def pack(generator, folder):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)


@pytest.mark.full
def test_the_tarball_works_wherever_it_is_unpacked(tmp_path):
    pack("TGZ", tmp_path)
    [archive] = tmp_path.glob("coord-*.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path / "unpacked")
    [prefix] = (tmp_path / "unpacked").iterdir()
    assert_examples_work(prefix, tmp_path)


@pytest.mark.full
def test_the_debian_package_names_what_it_needs_and_works(tmp_path):
    pack("DEB", tmp_path)
    [package] = tmp_path.glob("coord_*.deb")
    needs = call("dpkg-deb", "--field", package, "Depends")
    assert all(name in needs for name in ("liblua5.4", "libevent", "libssl", "libsqlite3"))
    call("dpkg-deb", "--extract", package, tmp_path / "root")
    assert_examples_work(tmp_path / "root/usr", tmp_path)
