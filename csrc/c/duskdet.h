/* duskdet's C interface: object detection with Darknet models, on a CPU or an NVIDIA GPU.
 *
 * This header is the same for every build of the library. A program that was compiled with it runs against a
 * build with or without GPU and cuDNN, and against later versions. Text and paths are UTF-8.
 */
#ifndef DUSKDET_H_
#define DUSKDET_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. After a failure, duskdet_last_error has the cause and the remedy. Later versions may add codes. */

typedef int32_t duskdet_status;
enum {
  DUSKDET_OK = 0,
  DUSKDET_ERROR_ARGUMENT = 1,
  DUSKDET_ERROR_FILE = 2,
  DUSKDET_ERROR_CFG = 3,
  DUSKDET_ERROR_WEIGHTS = 4,
  DUSKDET_ERROR_IMAGE = 5,
  DUSKDET_ERROR_LIMIT = 6, /* Out of memory, or beyond a size limit. */
  DUSKDET_ERROR_DEVICE = 7,
  DUSKDET_ERROR_NUMERIC = 8, /* The model overflows the chosen precision. */
  DUSKDET_ERROR_NAMES = 9,
  DUSKDET_ERROR_INTERNAL = 10
};

/* The message of this thread's last failure, valid until its next one. Never NULL. */
const char* duskdet_last_error(void);

/* The build. */

typedef struct duskdet_build {
  const char* version;
  const char* cuda_version;  /* "" in a build without the GPU back end. */
  const char* cudnn_version; /* "" in a build without cuDNN. */
} duskdet_build;

/* The library owns it. Later versions may add fields at its end. */
const duskdet_build* duskdet_build_info(void);

/* Loading. Start each options struct from its initializer: `struct_size` tells a later library which fields
 * the program knows, and the others take their defaults. NULL stands for all the defaults. */

typedef struct duskdet_load_options {
  size_t struct_size;
  const char* device; /* "auto", "cpu", "cuda" or "cuda:N". */
  const char*
      precision; /* "auto" (fp32 on a CPU; on a GPU fp16, until it overflows), "fp32", "fp16" or "bf16". */
  const char* cache_folder; /* Where tuned kernel choices are kept. NULL: nowhere. */
  int32_t width, height;    /* Of the network's input. 0: the cfg's. */
  int32_t letterbox; /* 1 keeps an image's proportions by padding it, 0 stretches it, -1 follows the cfg. */
  int32_t threads;   /* 0: all that the process may use. */
  int32_t tune;      /* 1 times a GPU's candidate kernels. */
  int32_t reserved;  /* 0. */
} duskdet_load_options;

#define DUSKDET_LOAD_OPTIONS_INIT {sizeof(duskdet_load_options), "auto", "auto", NULL, 0, 0, -1, 0, 0, 0}

/* Threads may share a detector. Their calls take turns. */
typedef struct duskdet_detector duskdet_detector;

/* `names` is the path of a file with one class name on each line. With NULL, classes are named by their
 * numbers. On failure `*detector` is NULL. */
duskdet_status duskdet_detector_load(const char* cfg, const char* weights, const char* names,
                                     const duskdet_load_options* options, duskdet_detector** detector);

/* Takes NULL too. No other call may be using the detector. */
void duskdet_detector_free(duskdet_detector* detector);

/* Given NULL, these return 0 or NULL. Their text lives as long as the detector. */
int32_t duskdet_detector_class_count(const duskdet_detector* detector);
const char* duskdet_detector_class_name(const duskdet_detector* detector, int32_t class_id); /* Or NULL. */
int32_t duskdet_detector_width(const duskdet_detector* detector);
int32_t duskdet_detector_height(const duskdet_detector* detector);
int32_t duskdet_detector_channels(const duskdet_detector* detector);
const char* duskdet_detector_device(const duskdet_detector* detector);    /* "cpu" or "cuda:N". */
const char* duskdet_detector_precision(const duskdet_detector* detector); /* The one now in use. */

/* The cudaStream_t on which images in the GPU's memory are read; NULL on a CPU. */
void* duskdet_detector_cuda_stream(const duskdet_detector* detector);

/* The library prints nothing. This gives each warning once, and then NULL: a doubtful cfg or weights file, a
 * GPU that could not be used, or a switch to fp32. */
const char* duskdet_detector_next_warning(duskdet_detector* detector);

/* Detecting. */

enum { DUSKDET_HOST_MEMORY = 0, DUSKDET_GPU_MEMORY = 1 };

/* Interleaved 8-bit pixels, of any size. Pixels in the GPU's memory must be on the detector's GPU, and either
 * complete or written by work that its stream waits for. */
typedef struct duskdet_image {
  const void* pixels; /* Of the top row. */
  ptrdiff_t
      stride; /* Bytes from one row to the next; negative for a bottom-up bitmap, and 0 for packed rows. */
  int32_t width, height;
  int32_t channels; /* As many as the network takes. */
  int32_t memory;   /* DUSKDET_HOST_MEMORY or DUSKDET_GPU_MEMORY. */
} duskdet_image;

enum { DUSKDET_BGR = 0, DUSKDET_RGB = 1 };

typedef struct duskdet_detect_options {
  size_t struct_size;
  float threshold;            /* Report scores above this. */
  float nms;                  /* Of two boxes that overlap by more than this, keep the better. 0 keeps all. */
  int32_t nms_across_classes; /* 1: even if their classes differ. */
  int32_t channel_order;      /* DUSKDET_BGR, as in OpenCV, or DUSKDET_RGB. */
} duskdet_detect_options;

#define DUSKDET_DETECT_OPTIONS_INIT {sizeof(duskdet_detect_options), 0.25f, 0.45f, 0, DUSKDET_BGR}

/* In pixels, and clipped to the image. */
typedef struct duskdet_box {
  float left, top, right, bottom;
  float score;
  int32_t class_id;
} duskdet_box;

/* The boxes of one call. It may outlive its detector. */
typedef struct duskdet_results duskdet_results;

/* Detects in `count` images, in batches of the size that suits the device. On failure `*results` is NULL. */
duskdet_status duskdet_detect(duskdet_detector* detector, const duskdet_image* images, size_t count,
                              const duskdet_detect_options* options, duskdet_results** results);

/* The boxes of an image, best first. An index beyond the call's images has none. */
size_t duskdet_results_count(const duskdet_results* results, size_t image);
const duskdet_box* duskdet_results_boxes(const duskdet_results* results, size_t image);

/* Takes NULL too. */
void duskdet_results_free(duskdet_results* results);

#ifdef __cplusplus
}
#endif

#endif /* DUSKDET_H_ */
