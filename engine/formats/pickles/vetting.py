"""Says which names the default torch.load accepts, and which run code or reach the system."""

import pickle
from functools import lru_cache

from ...base.lazy_pattern import lazy_pattern
from ...core.dtypes import BY_STORAGE, DTYPES
from .machine import Name

QUANTIZATION_SCHEMES = {
    f"per_{kind}" for kind in ("tensor_affine", "tensor_symmetric", "channel_affine", "channel_symmetric")
} | {"per_channel_affine_float_qparams"}
_ACCEPTED = lazy_pattern(
    r"collections\.(OrderedDict|Counter)|builtins\.(set|complex|bytearray)|_codecs\.encode"
    r"|torch\.(Size|Tensor|device|nn\.parameter\.Parameter|serialization\._get_layout|_tensor\._rebuild_from_type_v2)"
    r"|torch\.storage\.(Untyped|Typed)Storage"
    rf"|torch\.(cuda\.)?({'|'.join(BY_STORAGE)})(Storage|Tensor)|torch\.({'|'.join([*DTYPES, *QUANTIZATION_SCHEMES])})"
    r"|torch\._utils\._rebuild_(parameter(_with_state)?|qtensor|tensor(_v[23])?|sparse_tensor|meta_tensor_no_storage"
    r"|nested_tensor|wrapper_subclass|device_tensor_from_(numpy|cpu_tensor))"
)
_ACCEPTED_STEPS = """
GLOBAL NEWOBJ REDUCE BUILD APPEND APPENDS SETITEM SETITEMS MARK TUPLE TUPLE1 TUPLE2 TUPLE3 NONE NEWFALSE NEWTRUE
EMPTY_TUPLE EMPTY_LIST EMPTY_DICT EMPTY_SET BININT BININT1 BININT2 BINFLOAT BINUNICODE SHORT_BINSTRING BINPERSID
BINGET LONG_BINGET BINPUT LONG_BINPUT LONG1 PROTO STOP
"""
ACCEPTED_OPCODES = {getattr(pickle, step)[0] for step in _ACCEPTED_STEPS.split()}

_SYSTEM_PACKAGES = (
    "os|posix|nt|sys|subprocess|_posixsubprocess|_winapi|winreg|socket|_socket|ssl|shutil|runpy|pty|importlib|imp"
    "|_imp|zipimport|_frozen_importlib(_external)?|ctypes|_ctypes|cffi|webbrowser|requests|urllib3?|httpx|aiohttp|http"
    "|ftplib|smtplib|telnetlib|xmlrpc|pickle|_pickle|marshal|shelve|tempfile|multiprocessing|concurrent|asyncio"
    "|threading|_thread|pdb|bdb|cProfile|timeit|doctest|pydoc|pkgutil|pip|ensurepip|venv|distutils|setuptools|idlelib"
    "|lib2to3|py_compile|compileall|codeop|sqlite3|zipfile|tarfile|fileinput|linecache|mmap|signal|_signal|atexit"
)
_DANGEROUS = lazy_pattern(
    rf"({_SYSTEM_PACKAGES})\..*"
    r"|builtins\.(eval|exec|execfile|compile|open|file|input|__import__|breakpoint|globals|locals|vars|setattr|delattr"
    r"|exit|quit|apply)(\..*)?"
    r"|(_?io|codecs|gzip|bz2|lzma|dbm)\.(open|open_code|FileIO|GzipFile|BZ2File|LZMAFile)"
    r"|code\.(interact|Interactive.*|compile_command)|(profile|trace)\.(run.*|Profile.*|Trace.*)|commands\.get.*"
    r"|platform\.(popen|_syscmd.*)|_?operator\.(attrgetter|methodcaller|call)|types\.(CodeType|FunctionType|LambdaType)"
    r"|logging\.(FileHandler|handlers\..*|config\..*)|pathlib\.(_local\.)?\w*Path\..*"
    r"|dill\.(_dill\.)?(loads?|_create_(function|code|filehandle)|_import_module|_eval_repr)"
    r"|.*cloudpickle.*\.(loads?|_make_function|_make_skel_func|_fill_function|_function_setstate|subimport)"
    r"|(torch|torch\.serialization|torch\.jit|torch\.jit\._serialization|numpy|joblib|yaml)\.(unsafe_)?(load|save)"
    r"|torch\.(hub|utils\.(collect_env|cpp_extension|bottleneck)|_inductor\.codecache|ops)\..*|pandas\..*read_pickle"
    r"|torch\.(fx\.graph_module\.reduce_.*|jit\.unsupported_tensor_ops\.execWrapper)"
    r"|numpy\.(testing|f2py|distutils|ctypeslib)\..*|sympy\..*(sympify|parse_expr|lambdify)"
)
# Protocol 4 can reach one module through another: ("torch.serialization", "os.system").
_REACHED = lazy_pattern(
    rf"(.*\.)?(_?({_SYSTEM_PACKAGES})|builtins|__builtins__|__globals__)\..*|.*__(globals|builtins)__"
)
# Plain values that happen to live in those packages.
_VALUES = lazy_pattern(
    r"os\.(stat_result|terminal_size|uname_result)|sys\.version_info|signal\.Signals|http\.HTTPStatus"
)


@lru_cache(4096)
def is_accepted(name: Name) -> bool:
    return bool(_ACCEPTED.fullmatch(str(name)))


@lru_cache(4096)
def is_dangerous(name: Name) -> bool:
    if is_accepted(name):  # Most files name nothing else, and are spared the compiling of the long patterns.
        return False
    text = str(name)[:500]
    return bool(_DANGEROUS.fullmatch(text) or _REACHED.fullmatch(name.name[:500])) and not _VALUES.fullmatch(text)
