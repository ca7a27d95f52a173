/* The C interface of kcache: compile CUDA source through the machine's cache, and launch it.
 *
 * Errors. A function that can fail returns a kcache_status, and kcache_last_error() says why.
 * Ownership. Every handle that a function gives is the caller's, to be passed once to its _release
 *   function, which accepts NULL. Handles may be released in any order, also while the process exits.
 *   Arguments are copied.
 * Threads. Any thread may use any handle at any time, but a source or a link must not be used while
 *   it is being changed. Handles go on working in a forked child, as far as CUDA itself does.
 * Structs. Set `size` to sizeof the struct, and zero what you do not set. Later releases add fields
 *   at the end.
 */
#ifndef KCACHE_KCACHE_H
#define KCACHE_KCACHE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* CUstream and cudaStream_t, CUlibrary, CUkernel and CUfunction are pointers to these. */
struct CUstream_st;
struct CUlib_st;
struct CUkern_st;
struct CUfunc_st;

typedef struct kcache_client kcache_client;
typedef struct kcache_header_set kcache_header_set;
typedef struct kcache_source kcache_source;
typedef struct kcache_link kcache_link;
typedef struct kcache_pending kcache_pending;
typedef struct kcache_program kcache_program;
typedef struct kcache_kernel kcache_kernel;

/* Later releases may add values. */
typedef enum kcache_status {
  KCACHE_OK = 0,
  KCACHE_INVALID_ARGUMENT = 1,
  /* The compiler or the linker found errors. They are in the program's log. */
  KCACHE_COMPILE_FAILED = 2,
  /* A toolkit, a kernel or a global. */
  KCACHE_NOT_FOUND = 3,
  /* No daemon answered, or it declined; and compiling in-process is forbidden or not possible. */
  KCACHE_UNREACHABLE = 4,
  KCACHE_DECLINED = 5,
  /* The compiler's own failures in the daemon. */
  KCACHE_COMPILER_CRASHED = 6,
  KCACHE_TIMED_OUT = 7,
  KCACHE_OUT_OF_MEMORY = 8,
  KCACHE_NO_GPU = 9,
  KCACHE_DRIVER_FAILED = 10,
  KCACHE_INTERNAL = 11
} kcache_status;

/* The message of this thread's last failed call, valid until its next. */
const char* kcache_last_error(void);

/* Such as "0.1.0". */
const char* kcache_version(void);

/* --- Clients --- */

/* Called on the thread that does the work, with one line that has no newline. */
typedef void (*kcache_log_callback)(void* context, const char* line);

typedef struct kcache_client_options {
  size_t size;
  /* The only daemon to ask. NULL: $KCACHE_SOCKET, else the system's and then the personal one. */
  const char* socket;
  /* Fail rather than compile in-process. */
  int no_fallback;
  /* Start a personal daemon when one is wanted and none is running. Not if a socket is named. */
  int start_daemon;
  /* How many programs the memo keeps. Zero: 5,000. */
  size_t memo_capacity;
  /* How long a living daemon may go without finishing a request, before it counts as unreachable. Zero: 15
   * minutes. */
  uint64_t timeout_milliseconds;
  kcache_log_callback log;
  void* log_context;
} kcache_client_options;

/* Does no I/O. `options` may be NULL. */
kcache_status kcache_client_create(const kcache_client_options* options, kcache_client** client);
void kcache_client_release(kcache_client* client);

/* --- Sources --- */

typedef enum kcache_paths {
  KCACHE_PATHS_AUTO = 0,
  KCACHE_PATHS_PORTABLE = 1,
  KCACHE_PATHS_EXACT = 2
} kcache_paths;

typedef enum kcache_output {
  KCACHE_OUTPUT_CUBIN = 1,
  KCACHE_OUTPUT_PTX = 2,
  KCACHE_OUTPUT_LTOIR = 3,
  KCACHE_OUTPUT_OPTIXIR = 4
} kcache_output;

/* In-memory headers, hashed once however many sources use them. `sizes` may be NULL for C strings. */
kcache_status kcache_header_set_create(size_t count, const char* const* names, const char* const* texts,
                                       const size_t* sizes, kcache_header_set** set);
void kcache_header_set_release(kcache_header_set* set);

/* The name's directory is searched for "quoted" includes. It may be NULL. */
kcache_status kcache_source_create(const char* name, const char* text, size_t size, kcache_source** source);
kcache_status kcache_source_copy(const kcache_source* source, kcache_source** copy);
void kcache_source_release(kcache_source* source);

kcache_status kcache_source_add_option(kcache_source* source, const char* option);
kcache_status kcache_source_add_name_expression(kcache_source* source, const char* expression);
kcache_status kcache_source_add_header(kcache_source* source, const char* name, const char* text,
                                       size_t size);
kcache_status kcache_source_add_headers(kcache_source* source, const kcache_header_set* set);
/* Such as "sm_90". The default is "native", that of the current device. "native-a" and "native-f" add the
 * device's own or its family's extensions where it has any, as in "sm_90a". */
kcache_status kcache_source_set_arch(kcache_source* source, const char* arch);
/* Such as "13.0". Default: this machine's. */
kcache_status kcache_source_set_driver(kcache_source* source, const char* version);
/* Default: a toolkit that the process has loaded, else $CUDA_HOME's, else the daemon's choice. */
kcache_status kcache_source_set_toolkit(kcache_source* source, const char* directory);
/* Default: $KCACHE_PATHS, or auto. */
kcache_status kcache_source_set_paths(kcache_source* source, kcache_paths paths);
/* Asks for this output besides the cubin. LTO-IR comes in place of one. */
kcache_status kcache_source_emit(kcache_source* source, kcache_output output);
/* Compile in-process, and keep the program out of the memo. */
kcache_status kcache_source_bypass_cache(kcache_source* source);

/* --- Compiling ---
 * These give a program also when they fail, unless an argument is NULL or memory has run out. */

kcache_status kcache_compile(kcache_client* client, const kcache_source* source, kcache_program** program);

/* Fills `programs` in order. Returns KCACHE_OK whatever became of each: see kcache_program_status(). */
kcache_status kcache_compile_all(kcache_client* client, size_t count, const kcache_source* const* sources,
                                 kcache_program** programs);

/* Returns at once. One helper thread for each client attends to all that were started, until the last ends.
 * Included files are read later: keep them, and for relative paths the working directory, as they are until
 * the wait. What no daemon compiles is compiled by the first wait, which also counts and logs the request. */
kcache_status kcache_start(kcache_client* client, const kcache_source* source, kcache_pending** pending);
int kcache_pending_is_ready(const kcache_pending* pending);
/* May be called more than once. */
kcache_status kcache_pending_wait(const kcache_pending* pending, kcache_program** program);
/* A daemon's compile goes on. One that is running in this process is waited for. */
void kcache_pending_release(kcache_pending* pending);

/* --- The memo ---
 * Programs by a signature of the caller's choosing, for each device. A hit checks no file: the
 * signature must stand for all that the code depends on. Failures are not kept. */

/* Called on a miss only. Gives a source, which the library releases, or NULL to give up. */
typedef kcache_source* (*kcache_source_callback)(void* context);

/* Neither look in the memo nor add to it. */
#define KCACHE_BYPASS_MEMO 1u

kcache_status kcache_memo_program(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                  kcache_source_callback build, void* context, kcache_program** program);
/* The same followed by kcache_program_kernel(), in fewer steps. */
kcache_status kcache_memo_kernel(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                 kcache_source_callback build, void* context, const char* name,
                                 kcache_kernel** kernel);

/* --- Linking --- */

typedef enum kcache_input {
  KCACHE_INPUT_CUBIN = 1,
  KCACHE_INPUT_PTX = 2,
  KCACHE_INPUT_LTOIR = 3,
  KCACHE_INPUT_FATBIN = 4,
  /* Told by its content. */
  KCACHE_INPUT_ANY = 10
} kcache_input;

kcache_status kcache_link_create(kcache_link** link);
kcache_status kcache_link_copy(const kcache_link* link, kcache_link** copy);
void kcache_link_release(kcache_link* link);

/* It is compiled to LTO-IR, and cached by itself. */
kcache_status kcache_link_add_source(kcache_link* link, const kcache_source* source);
/* Its LTO-IR, else its cubin, else its PTX. */
kcache_status kcache_link_add_program(kcache_link* link, const kcache_program* program);
kcache_status kcache_link_add_data(kcache_link* link, kcache_input type, const char* name, const void* data,
                                   size_t size);
/* For nvJitLink. -lto is added if there is LTO-IR. */
kcache_status kcache_link_add_option(kcache_link* link, const char* option);
/* As for a source. They also hold for the link's sources that do not set their own. */
kcache_status kcache_link_set_arch(kcache_link* link, const char* arch);
kcache_status kcache_link_set_driver(kcache_link* link, const char* version);
kcache_status kcache_link_set_toolkit(kcache_link* link, const char* directory);
kcache_status kcache_link_bypass_cache(kcache_link* link);
/* KCACHE_OUTPUT_PTX gives PTX in place of a cubin, if all inputs are LTO-IR. */
kcache_status kcache_link_emit(kcache_link* link, kcache_output output);

/* Gives a program as kcache_compile() does. */
kcache_status kcache_link_run(kcache_client* client, const kcache_link* link, kcache_program** program);

/* --- Programs ---
 * Pointers that these give are valid as long as the program. */

typedef enum kcache_served {
  /* Compiled in this process. */
  KCACHE_SERVED_LOCAL = 0,
  KCACHE_SERVED_HIT = 1,
  KCACHE_SERVED_COMPILED = 2,
  /* An equal request was being compiled. */
  KCACHE_SERVED_JOINED = 3
} kcache_served;

/* Returns its argument, which then needs one more release. */
kcache_program* kcache_program_retain(kcache_program* program);
void kcache_program_release(kcache_program* program);

/* Sets the last error too. */
kcache_status kcache_program_status(const kcache_program* program);
const char* kcache_program_log(const kcache_program* program);
kcache_served kcache_program_served(const kcache_program* program);
/* The entry's key, as cachectl takes it. Empty if no daemon was used. */
const char* kcache_program_key(const kcache_program* program);
/* The size is zero for an output that was not made or not asked for. */
kcache_status kcache_program_output(const kcache_program* program, kcache_output output, const char** data,
                                    size_t* size);
kcache_status kcache_program_lowered_name(const kcache_program* program, const char* expression,
                                          const char** name);

/* These load the program. If the thread has no CUDA context, the first device's primary one is made
 * current. `name` is a name expression, a symbol, or a C++ kernel's plain name. */
kcache_status kcache_program_kernel(kcache_program* program, const char* name, kcache_kernel** kernel);
/* A __device__ or __constant__ variable in the current context. `address` is a CUdeviceptr. `size` may be
 * NULL. */
kcache_status kcache_program_global(kcache_program* program, const char* name, unsigned long long* address,
                                    size_t* size);
kcache_status kcache_program_native(kcache_program* program, struct CUlib_st** library);

/* --- Kernels ---
 * A kernel keeps its program loaded. It works in every context of its device, also after a reset.
 * Keep it for as long as a CUDA graph that has captured it. */

kcache_kernel* kcache_kernel_retain(kcache_kernel* kernel);
void kcache_kernel_release(kcache_kernel* kernel);

typedef struct kcache_kernel_attributes {
  size_t size;
  int registers;
  int shared_bytes;
  int local_bytes;
  int constant_bytes;
  int max_block_size;
  /* The block size with the best occupancy, and how many such blocks fill the device, in whole clusters. */
  int best_block_size;
  int full_grid_size;
  /* With the opt-in, which a launch makes by itself. */
  int max_dynamic_shared_bytes;
} kcache_kernel_attributes;

/* The first is for launches without dynamic shared memory, and the second for this much in each block. */
kcache_status kcache_kernel_get_attributes(const kcache_kernel* kernel, kcache_kernel_attributes* attributes);
kcache_status kcache_kernel_get_attributes_shared(kcache_kernel* kernel, unsigned shared_bytes,
                                                  kcache_kernel_attributes* attributes);

/* For those who launch by themselves. The function is that of the current context, and dies with it. */
struct CUkern_st* kcache_kernel_native(const kcache_kernel* kernel);
kcache_status kcache_kernel_function(const kcache_kernel* kernel, struct CUfunc_st** function);

#define KCACHE_LAUNCH_COOPERATIVE 1u

typedef struct kcache_launch_config {
  size_t size;
  unsigned grid[3];
  unsigned block[3];
  /* Dynamic shared memory of one block. */
  unsigned shared_bytes;
  unsigned flags;
  /* Blocks in a cluster. All zero for none. */
  unsigned cluster[3];
  unsigned reserved;
} kcache_launch_config;

/* Sets the grid and the block: at least `threads` threads in one dimension, in blocks of the best size.
 * With __cluster_dims__ the grid is a whole number of clusters. The second also sets `shared_bytes`. */
kcache_status kcache_kernel_config_for(const kcache_kernel* kernel, uint64_t threads,
                                       kcache_launch_config* config);
kcache_status kcache_kernel_config_for_shared(kcache_kernel* kernel, uint64_t threads, unsigned shared_bytes,
                                              kcache_launch_config* config);

/* Compares the sizes of arguments with the kernel's parameters. Drivers before 12.4 do not report
 * those, and then all pass. */
kcache_status kcache_kernel_check_arguments(const kcache_kernel* kernel, size_t count, const size_t* sizes);

/* `arguments` point to the values, as for cuLaunchKernel(). */
kcache_status kcache_kernel_launch(kcache_kernel* kernel, const kcache_launch_config* config,
                                   struct CUstream_st* stream, void** arguments);

/* --- Counters --- */

/* For all clients of this process. */
typedef struct kcache_counters {
  size_t size;
  /* Requests, by how they were served. */
  uint64_t hits;
  uint64_t compiled;
  uint64_t joined;
  uint64_t local;
  uint64_t memo_hits;
  /* Requests that gave no code. */
  uint64_t failed;
  /* What the hits took when they were compiled. */
  uint64_t saved_milliseconds;
  /* Why requests were compiled in-process. These add up to `local`. */
  uint64_t unreachable;
  uint64_t unknown_toolkit;
  uint64_t busy;
  uint64_t over_limit;
  uint64_t unsupported;
  uint64_t disabled;
} kcache_counters;

kcache_status kcache_get_counters(kcache_counters* counters);

#ifdef __cplusplus
}
#endif

#endif
