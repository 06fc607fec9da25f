/* Prints the objects in a binary PPM image:  detect CFG WEIGHTS NAMES IMAGE.ppm [DEVICE] */
#include <duskdet.h>
#include <stdio.h>
#include <stdlib.h>

/* The caller frees the pixels. They are NULL if the file cannot be read. */
static unsigned char* read_ppm(const char* path, int* width, int* height) {
  unsigned char* pixels = NULL;
  FILE* file = fopen(path, "rb");
  if (!file) return NULL;
  if (fscanf(file, "P6 %5d %5d 255", width, height) == 2 && fgetc(file) == '\n' && *width > 0 &&
      *height > 0) {
    const size_t bytes = (size_t)*width * (size_t)*height * 3;
    pixels = malloc(bytes);
    if (pixels && fread(pixels, 1, bytes, file) != bytes) {
      free(pixels);
      pixels = NULL;
    }
  }
  fclose(file);
  return pixels;
}

int main(int argc, char** argv) {
  if (argc < 5) {
    fprintf(stderr, "usage: detect CFG WEIGHTS NAMES IMAGE.ppm [DEVICE]\n");
    return 2;
  }
  int width = 0, height = 0;
  unsigned char* pixels = read_ppm(argv[4], &width, &height);
  const duskdet_image image = {.pixels = pixels, .width = width, .height = height, .channels = 3};

  duskdet_load_options load_options = DUSKDET_LOAD_OPTIONS_INIT;
  if (argc > 5) load_options.device = argv[5];
  duskdet_detect_options options = DUSKDET_DETECT_OPTIONS_INIT;
  options.channel_order = DUSKDET_RGB;

  duskdet_detector* detector = NULL;
  duskdet_results* results = NULL;
  duskdet_status status = duskdet_detector_load(argv[1], argv[2], argv[3], &load_options, &detector);
  if (status == DUSKDET_OK) status = duskdet_detect(detector, &image, 1, &options, &results);
  if (status != DUSKDET_OK) fprintf(stderr, "error: %s\n", duskdet_last_error());
  for (const char* warning; (warning = duskdet_detector_next_warning(detector));)
    fprintf(stderr, "warning: %s\n", warning);

  const duskdet_box* boxes = duskdet_results_boxes(results, 0);
  for (size_t i = 0; i < duskdet_results_count(results, 0); ++i) {
    const duskdet_box box = boxes[i];
    printf("%s %.4f %.2f %.2f %.2f %.2f\n", duskdet_detector_class_name(detector, box.class_id), box.score,
           box.left, box.top, box.right, box.bottom);
  }

  duskdet_results_free(results);
  duskdet_detector_free(detector);
  free(pixels);
  return status == DUSKDET_OK ? 0 : 1;
}
