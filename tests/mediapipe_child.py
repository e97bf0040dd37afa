"""Runs .tflite files through MediaPipe Tasks, which cannot share a process with TensorFlow.

Its input is a stream of pickles, each with a task, the path of a file and a list of inputs. It answers each with a list
of results, or with the text of an error.
"""

import os
import pickle
import sys
from unittest import mock


def scores(result):
    """For each output, the scores by label, or by position where there is none. A repeated label has its best."""
    heads = (reversed(head.categories) for head in result.classifications)
    return [{it.category_name or it.index: it.score for it in head} for head in heads]


def detections(result):
    def described(found):
        box, best = found.bounding_box, found.categories[0]
        return best.category_name, best.score, [box.origin_y, box.origin_x, box.height, box.width]

    return [described(found) for found in result.detections]


def run(mp, task, path, inputs):
    def create(module, name, **options):
        options = getattr(module, f"{name}Options")(mp.tasks.BaseOptions(model_asset_path=path), **options)
        return getattr(module, name).create_from_options(options)

    every_score = {"score_threshold": -1e9}
    if task == "text-classifier":
        with create(mp.tasks.text, "TextClassifier", **every_score) as classifier:
            return [scores(classifier.classify(text)) for text in inputs]
    if task == "audio-classifier":
        clips = [mp.tasks.components.containers.AudioData.create_from_array(*clip) for clip in inputs]
        with create(mp.tasks.audio, "AudioClassifier", **every_score) as classifier:
            return [[scores(window) for window in classifier.classify(clip)] for clip in clips]
    images = [mp.Image(mp.ImageFormat.SRGB, pixels) for pixels in inputs]
    if task == "image-classifier":
        with create(mp.tasks.vision, "ImageClassifier", **every_score) as classifier:
            return [scores(classifier.classify(image)) for image in images]
    if task == "object-detector":
        with create(mp.tasks.vision, "ObjectDetector", score_threshold=0.5) as detector:
            return [detections(detector.detect(image)) for image in images]
    with create(mp.tasks.vision, "ImageSegmenter") as segmenter:
        masks = ([mask.numpy_view().copy() for mask in segmenter.segment(it).confidence_masks] for it in images)
        return [dict(zip(segmenter.labels, (mask.squeeze().tolist() for mask in each), strict=True)) for each in masks]


def main():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # It imports these for work that is not asked of it here.
    unused = ["certifi", "cv2", "matplotlib", "matplotlib.pyplot", "sounddevice"]
    sys.modules.update({name: mock.Mock(where=str) for name in unused})
    sys.modules["tensorflow"] = None
    import mediapipe
    import numpy as np

    while sys.stdin.buffer.peek(1):
        task, path, inputs = pickle.load(sys.stdin.buffer)
        if task == "audio-classifier":
            inputs = [(np.float32(samples), rate) for samples, rate in inputs]
        elif task != "text-classifier":
            inputs = [np.frombuffer(pixels, np.uint8).reshape(shape).copy() for pixels, shape in inputs]
        try:
            answer = run(mediapipe, task, path, inputs)
        except (RuntimeError, ValueError, NotImplementedError) as failure:
            answer = repr(failure)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
