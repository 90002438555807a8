"""Preprocessing as a textbook has it: one step at a time, in float64."""

import numpy as np


def nv12_to_rgb(frame, width, height):
    """Inverts BT.601's matrix, from R, G and B in 0..1 to Y, Cb and Cr."""
    forward = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]]
    chroma = frame[height:, :width].reshape(height // 2, width // 2, 2).repeat(2, 0).repeat(2, 1)
    ycbcr = np.dstack([frame[:height, :width], chroma]) - np.array([16.0, 128, 128])
    return np.clip(ycbcr @ np.linalg.inv(forward).T * 255, 0, 255)


def yuyv_to_rgb(frame, width):
    """Each row on its own is an NV12 frame, once it is doubled."""
    rows = [np.stack([row[0::2], row[0::2], row[1::2]]) for row in frame]
    return np.stack([nv12_to_rgb(row, width, 2)[0] for row in rows])


def rgb565_to_rgb(frame, order):
    words = np.ascontiguousarray(frame).view(order + "u2").astype(int)
    return np.dstack([words // 2048 / 31, words // 32 % 64 / 63, words % 32 / 31]) * 255


def resize(image, width, height):
    """Bilinear, between the centres of pixels. `image` is H x W x C."""
    for axis, count in enumerate([height, width]):
        old = image.shape[axis]
        centres = (np.arange(count) + 0.5) * old / count - 0.5
        weights = np.stack([np.interp(centres, np.arange(old), row) for row in np.eye(old)], 1)
        image = np.moveaxis(np.tensordot(weights, image, (1, axis)), 0, axis)
    return image


def prepared(
    frame,
    size,
    *,
    width,
    height,
    format="rgb",
    row_stride=None,
    crop=None,
    letterbox=False,
    fill=0,
    channels="rgb",
    mean=0,
    std=1,
):
    """One frame as an H x W x 3 image of `size`, which is (H, W)."""
    if format == "nv12":
        image = nv12_to_rgb(frame, width, height)
    elif format == "grey":
        image = frame[:, :width, None].repeat(3, 2)
    elif format in ("yuyv", "rgb565", "rgb565be"):
        rows = frame.reshape(height, -1)[:, : 2 * width]
        order = ">" if format == "rgb565be" else "<"
        image = yuyv_to_rgb(rows, width) if format == "yuyv" else rgb565_to_rgb(rows, order)
    else:
        image = frame.reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)
    if (format == "bgr") != (channels == "bgr"):
        image = image[..., ::-1]
    left, top, right, bottom = crop or (0, 0, width, height)
    image = image[top:bottom, left:right]
    rows, columns = size
    if letterbox:
        scale = min(rows / image.shape[0], columns / image.shape[1])
        rows, columns = (max(1, int(extent * scale + 0.5 + 1e-9)) for extent in image.shape[:2])
    result = np.full((*size, 3), float(fill))
    y, x = (size[0] - rows) // 2, (size[1] - columns) // 2
    result[y : y + rows, x : x + columns] = resize(image, columns, rows)
    return (result - mean) / std
