"""PyInstaller's description of the app on Linux, Windows and macOS. scripts/build_app.py runs it."""

import os
import re
import sys
from importlib import metadata, resources

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata
from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

PACKAGE = "checkpoint_doctor"
bundled = resources.files(f"{PACKAGE}.resources")
reader = QImageReader(str(bundled / "icon.svg"))
reader.setScaledSize(QSize(512, 512))
icon = os.path.join(workpath, "icon.png")
assert reader.read().save(icon)

analysis = Analysis(
    [str(resources.files(f"{PACKAGE}.app") / "__main__.py")],
    hiddenimports=collect_submodules(PACKAGE),
    datas=[*collect_data_files(PACKAGE), *copy_metadata("checkpoint-doctor"), (f"{SPECPATH}/../LICENSE", ".")],
    excludes=["torch", "mindspore", "tkinter", "PIL", "setuptools", "PySide6.QtNetwork", "PySide6.QtQml"],
    # The user's interpreter runs the probe from its source.
    module_collection_mode={f"{PACKAGE}.engine.probe.child": "pyz+py"},
)
# These plugins would bring in GTK, QML and a VNC server.
unused = re.compile(r"qgtk3|libgtk|libgdk|virtualkeyboard|Qt6(Qml|Quick|Pdf)|qpdf|qvnc|tuiotouch", re.I)
binaries, datas = ([e for e in entries if not unused.search(e[0])] for entries in (analysis.binaries, analysis.datas))

# On Windows and macOS a program has either a window or a console, so each gets its own.
programs = {"checkpoint-doctor": True} | ({} if sys.platform == "linux" else {"CheckpointDoctor": False})
code = PYZ(analysis.pure)
executables = [
    EXE(code, analysis.scripts, exclude_binaries=True, name=name, console=console, icon=None if console else icon)
    for name, console in reversed(programs.items())
]
folder = COLLECT(*executables, binaries, datas, name="CheckpointDoctor")

if sys.platform == "darwin":
    documents = {
        "CFBundleTypeName": "Model checkpoint",
        "CFBundleTypeRole": "Viewer",
        "LSHandlerRank": "Alternate",
        "CFBundleTypeExtensions": re.findall(r'pattern="\*\.(\w+)"', (bundled / "mime-types.xml").read_text()),
    }
    # Without this type, the app's icon would refuse a model's folder or a folder of code.
    folders = {
        "CFBundleTypeName": "Folder",
        "CFBundleTypeRole": "Viewer",
        "LSHandlerRank": "Alternate",
        "LSItemContentTypes": ["public.folder"],
    }
    BUNDLE(
        folder,
        name="Checkpoint Doctor.app",
        icon=icon,
        version=metadata.version("checkpoint-doctor"),
        bundle_identifier="app.checkpoint-doctor",
        info_plist={
            "CFBundleExecutable": "CheckpointDoctor",
            "CFBundleDocumentTypes": [documents, folders],
            "LSBackgroundOnly": False,
            "NSHighResolutionCapable": True,
        },
    )
