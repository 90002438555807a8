/* Reads RGB frames from standard input, and prints each one's box and the odds of its colours.
   The classifier reads the detector's frame and its box where they are, so nothing is copied. */
#include <stdio.h>

#include "classifier.h"
#include "detector.h"

static int fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

static int run_frames(detector_handle* detector, classifier_handle* classifier) {
  const detector_buffer frame = detector_input(detector, 0), boxes = detector_output(detector, 0);
  const classifier_buffer shared[] = {{frame.data, frame.bytes}, {boxes.data, boxes.bytes}};
  const float* box = boxes.data;
  const float* colours = classifier_output(classifier, 0).data;
  detector_error detecting;
  classifier_error classifying;
  size_t received;

  if (classifier_bind(classifier, shared, NULL, &classifying)) return fail(classifying.message);
  while ((received = fread(frame.data, 1, frame.bytes, stdin)) == frame.bytes) {
    if (detector_run(detector, &detecting)) return fail(detecting.message);
    if (classifier_run(classifier, &classifying)) return fail(classifying.message);
    printf("box %.3f %.3f %.3f %.3f red %.5f green %.5f blue %.5f\n", box[0], box[1], box[2],
           box[3], colours[0], colours[1], colours[2]);
  }
  if (received == 0 && !ferror(stdin)) return 0;
  fprintf(stderr, "received %zu bytes of a frame, expected %zu\n", received, frame.bytes);
  return 1;
}

int main(int count, char** arguments) {
  detector_handle* detector = NULL;
  classifier_handle* classifier = NULL;
  detector_error detecting;
  classifier_error classifying;
  int status;

  if (count != 3) return fail("usage: chained DETECTOR_FOLDER CLASSIFIER_FOLDER < frames.rgb");
  if (detector_create(arguments[1], NULL, &detector, &detecting)) {
    status = fail(detecting.message);
  } else if (classifier_create(arguments[2], NULL, &classifier, &classifying)) {
    status = fail(classifying.message);
  } else {
    status = run_frames(detector, classifier);
  }
  /* The classifier goes first, since it borrows the detector's buffers. */
  classifier_destroy(classifier);
  detector_destroy(detector);
  return status;
}
