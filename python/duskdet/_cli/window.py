"""Showing pictures where there is a display.

Tk comes first: the headless OpenCV has no windows, and the other aborts the process on a dead display.
"""

import os
import sys
import time
from typing import Protocol

from duskdet._errors import Error
from duskdet._image.opencv import opencv
from duskdet._image.pixels import Pixels
from duskdet._io.terminal import report

_ESCAPE = 27


class Window(Protocol):
    def show(self, picture: Pixels, *, wait: bool) -> bool:
        """Show a BGR picture, until a key is pressed if `wait`. False if the user asked to stop."""

    def close(self) -> None: ...


def open_window(title: str) -> Window | None:
    """None if there is no display, or no means to use it."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return None
    try:
        try:
            return _TkWindow(title)
        except ImportError:
            return _OpenCvWindow(title)
    except Error as error:
        report("note", f"no window is shown: {error} Pass -dont_show to silence this.")
        return None


class _TkWindow:
    def __init__(self, title: str) -> None:
        import tkinter

        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as fault:
            raise Error(f"{fault}.") from None
        self._root.withdraw()
        self._root.title(title)
        self._photo = tkinter.PhotoImage(master=self._root)
        tkinter.Label(self._root, image=self._photo, borderwidth=0).pack()
        self._key = tkinter.StringVar(self._root)
        self._root.bind("<Key>", lambda event: self._key.set(event.keysym))
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._key.set("Escape"))

    def show(self, picture: Pixels, *, wait: bool) -> bool:
        from PIL import Image

        fitted = Image.fromarray(picture[:, :, ::-1])
        fitted.thumbnail((self._root.winfo_screenwidth() * 0.9, self._root.winfo_screenheight() * 0.9))
        portable_pixmap = b"P6 %d %d 255 " % fitted.size + fitted.tobytes()
        self._photo.configure(width=fitted.width, height=fitted.height, data=portable_pixmap, format="ppm")
        self._root.deiconify()
        self._key.set("")
        self._root.update()
        # Short waits let Python see Ctrl-C.
        while wait and not self._key.get():
            time.sleep(0.02)
            self._root.update()
        return self._key.get() not in ("Escape", "q")

    def close(self) -> None:
        self._root.destroy()


class _OpenCvWindow:
    def __init__(self, title: str) -> None:
        self._cv2, self._title = opencv(), title
        try:
            self._cv2.namedWindow(title, self._cv2.WINDOW_NORMAL)
        except self._cv2.error:
            raise Error(
                "this Python has no tkinter (the package python3-tk), and its OpenCV is headless."
            ) from None

    def show(self, picture: Pixels, *, wait: bool) -> bool:
        self._cv2.imshow(self._title, picture)
        return self._cv2.waitKey(0 if wait else 1) not in (_ESCAPE, ord("q"))

    def close(self) -> None:
        self._cv2.destroyAllWindows()
