/* This is the C interface of kcache. It compiles CUDA source through the machine's cache, and launches it.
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
typedef struct kcache_report kcache_report;
typedef struct kcache_build kcache_build;
typedef struct kcache_build_list kcache_build_list;

/* Later releases may add values. */
typedef enum kcache_status {
  KCACHE_OK = 0,
  KCACHE_INVALID_ARGUMENT = 1,
  /* The compiler or the linker found errors. They are in the program's log. */
  KCACHE_COMPILE_FAILED = 2,
  /* A toolkit, a kernel or a global was not found. */
  KCACHE_NOT_FOUND = 3,
  /* These two mean that no daemon answered, or that the daemon declined, and that compiling in-process is
   * forbidden or not possible. */
  KCACHE_UNREACHABLE = 4,
  KCACHE_DECLINED = 5,
  /* These three mean that the compiler itself failed in the daemon. */
  KCACHE_COMPILER_CRASHED = 6,
  KCACHE_TIMED_OUT = 7,
  KCACHE_OUT_OF_MEMORY = 8,
  KCACHE_NO_GPU = 9,
  KCACHE_DRIVER_FAILED = 10,
  KCACHE_INTERNAL = 11,
  /* The client's `should_cancel` or kcache_pending_cancel() has ended the request. */
  KCACHE_CANCELLED = 12
} kcache_status;

/* Returns the message of this thread's last failed call. It is valid until the thread's next failed call. */
const char* kcache_last_error(void);

/* Returns the library's version, such as "0.1.0". */
const char* kcache_version(void);

/* --- Clients --- */

/* The library calls this on the thread that does the work, with one line that has no newline. It must
 * not call the library or release the client, because kcache_client_release() waits for it to return. */
typedef void (*kcache_log_callback)(void* context, const char* line);

/* While a call of the client or of its pendings waits, the library calls this on the waiting thread, about
 * every 20 ms. If it returns anything but zero, the call fails with KCACHE_CANCELLED. For Ctrl-C, have it
 * return a flag that the signal's handler sets. The context must live as long as the client and its pendings.
 */
typedef int (*kcache_cancel_callback)(void* context);

typedef struct kcache_client_options {
  size_t size;
  /* The client asks only the daemon at this socket. If it is NULL, the client uses $KCACHE_SOCKET, or
   * without that variable the system's daemon and then the personal one. */
  const char* socket;
  /* If this is set, a request fails rather than compiling in-process. */
  int no_fallback;
  /* If this is set, the client starts a personal daemon when it needs one and none is running. It has no
   * effect if a socket is named. */
  int start_daemon;
  /* The memo keeps this many programs. Zero means 5,000. */
  size_t memo_capacity;
  /* A daemon that is alive but finishes no request for this long counts as unreachable. Zero means 15
   * minutes. */
  uint64_t timeout_milliseconds;
  kcache_log_callback log;
  void* log_context;
  /* If this is set, compiles in-process run on a thread of the library's, so that the caller can leave. */
  kcache_cancel_callback should_cancel;
  void* cancel_context;
} kcache_client_options;

/* Creating a client does no I/O. `options` may be NULL. */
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

/* Creates a set of in-memory headers, which are hashed once however many sources use them. `sizes` may be
 * NULL if the texts are C strings. */
kcache_status kcache_header_set_create(size_t count, const char* const* names, const char* const* texts,
                                       const size_t* sizes, kcache_header_set** set);
void kcache_header_set_release(kcache_header_set* set);

/* The directory of `name` is searched for "quoted" includes. `name` may be NULL. */
kcache_status kcache_source_create(const char* name, const char* text, size_t size, kcache_source** source);
kcache_status kcache_source_copy(const kcache_source* source, kcache_source** copy);
void kcache_source_release(kcache_source* source);

kcache_status kcache_source_add_option(kcache_source* source, const char* option);
kcache_status kcache_source_add_name_expression(kcache_source* source, const char* expression);
kcache_status kcache_source_add_header(kcache_source* source, const char* name, const char* text,
                                       size_t size);
kcache_status kcache_source_add_headers(kcache_source* source, const kcache_header_set* set);
/* Sets the architecture, such as "sm_90". The default is "native", which is that of the current device.
 * "native-a" and "native-f" add the device's own or its family's extensions where it has any, as in
 * "sm_90a". */
kcache_status kcache_source_set_arch(kcache_source* source, const char* arch);
/* Adds an architecture, such as "sm_90", or "compute_90" for PTX. A source that has any is compiled for each
 * of them, whatever kcache_source_set_arch() says, and its program is a fatbin. That needs the toolkit's
 * libnvfatbin. */
kcache_status kcache_source_add_fatbin_arch(kcache_source* source, const char* arch);
/* Adds the toolkit's own include folders, after those that the options name. */
kcache_status kcache_source_add_toolkit_includes(kcache_source* source);
/* Does that too, and lets the source include <cstdint>, <type_traits> and other standard headers. They give
 * the names of libcu++ in the namespace std. */
kcache_status kcache_source_add_standard_headers(kcache_source* source);
/* Sets the CUDA version of the driver, such as "13.0". The default is that of the local driver. */
kcache_status kcache_source_set_driver(kcache_source* source, const char* version);
/* The default is a toolkit that the process has loaded, else the one in $CUDA_HOME, else the daemon's
 * choice. */
kcache_status kcache_source_set_toolkit(kcache_source* source, const char* directory);
/* The default is $KCACHE_PATHS, or KCACHE_PATHS_AUTO if that is not set. */
kcache_status kcache_source_set_paths(kcache_source* source, kcache_paths paths);
/* Asks for this output in addition to the cubin. LTO-IR replaces the cubin. */
kcache_status kcache_source_emit(kcache_source* source, kcache_output output);
/* Makes the source compile in-process, and keeps its program out of the memo. */
kcache_status kcache_source_bypass_cache(kcache_source* source);

/* --- Compiling ---
 * These functions give a program even when they fail, unless an argument is NULL or memory has run out. */

kcache_status kcache_compile(kcache_client* client, const kcache_source* source, kcache_program** program);

/* Fills `programs` in order. It returns KCACHE_OK even if sources fail: check each with
 * kcache_program_status(). */
kcache_status kcache_compile_all(kcache_client* client, size_t count, const kcache_source* const* sources,
                                 kcache_program** programs);

/* Starts a compile and returns at once, unless 4,096 are under way: it then waits until one has ended.
 * Included files are read later, so leave them unchanged until the compile is ready, and also the working
 * directory if paths are relative. The request is counted and logged when the caller next asks about it. If
 * no daemon has compiled it, that is also when a thread of the library's starts to. */
kcache_status kcache_start(kcache_client* client, const kcache_source* source, kcache_pending** pending);
/* These return 1 if kcache_pending_wait() would return at once. The second waits for that, but no longer than
 * it is told to, nor after `should_cancel` has said so. It leaves the compile running. */
int kcache_pending_is_ready(const kcache_pending* pending);
int kcache_pending_wait_for(const kcache_pending* pending, uint64_t milliseconds);
/* Waits for the compile and gives its program. It may be called more than once. */
kcache_status kcache_pending_wait(const kcache_pending* pending, kcache_program** program);
/* Makes every wait fail with KCACHE_CANCELLED, unless the compile has been found ready. A daemon stops the
 * compile if nobody else wants it. A compile in this process cannot be stopped, and exit() waits for it. */
kcache_status kcache_pending_cancel(kcache_pending* pending);
/* The compile goes on after the release. */
void kcache_pending_release(kcache_pending* pending);

/* --- The memo ---
 * The memo keeps programs for each device, under a signature that the caller chooses. A hit checks no file,
 * so the signature must cover everything that the code depends on. Failures are not kept. */

/* The library calls this only on a miss. It returns a source, which the library releases, or NULL to give
 * up. */
typedef kcache_source* (*kcache_source_callback)(void* context);

/* With this flag, a call neither looks in the memo nor adds to it. */
#define KCACHE_BYPASS_MEMO 1u

kcache_status kcache_memo_program(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                  kcache_source_callback build, void* context, kcache_program** program);
/* Does the same as kcache_memo_program() followed by kcache_program_kernel(), in fewer steps. */
kcache_status kcache_memo_kernel(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                 kcache_source_callback build, void* context, const char* name,
                                 kcache_kernel** kernel);

/* --- Linking --- */

typedef enum kcache_input {
  KCACHE_INPUT_CUBIN = 1,
  KCACHE_INPUT_PTX = 2,
  KCACHE_INPUT_LTOIR = 3,
  KCACHE_INPUT_FATBIN = 4,
  /* The type is detected from the content. */
  KCACHE_INPUT_ANY = 10
} kcache_input;

kcache_status kcache_link_create(kcache_link** link);
kcache_status kcache_link_copy(const kcache_link* link, kcache_link** copy);
void kcache_link_release(kcache_link* link);

/* The source is compiled to LTO-IR, and is cached as an entry of its own. */
kcache_status kcache_link_add_source(kcache_link* link, const kcache_source* source);
/* Adds the program's fatbin or LTO-IR if it has any, else its cubin, else its PTX. */
kcache_status kcache_link_add_program(kcache_link* link, const kcache_program* program);
kcache_status kcache_link_add_data(kcache_link* link, kcache_input type, const char* name, const void* data,
                                   size_t size);
/* Adds an option for nvJitLink. The library adds -lto if an input is LTO-IR. */
kcache_status kcache_link_add_option(kcache_link* link, const char* option);
/* These work as they do for a source. They also apply to those sources of the link that do not set their
 * own. */
kcache_status kcache_link_set_arch(kcache_link* link, const char* arch);
kcache_status kcache_link_set_driver(kcache_link* link, const char* version);
kcache_status kcache_link_set_toolkit(kcache_link* link, const char* directory);
kcache_status kcache_link_bypass_cache(kcache_link* link);
/* KCACHE_OUTPUT_PTX gives PTX in place of a cubin, if all inputs are LTO-IR. */
kcache_status kcache_link_emit(kcache_link* link, kcache_output output);

/* Gives a program as kcache_compile() does. */
kcache_status kcache_link_run(kcache_client* client, const kcache_link* link, kcache_program** program);

/* These do for links what kcache_compile_all(), kcache_start() and the memo's functions do for sources. Links
 * and sources share one memo. */
typedef kcache_link* (*kcache_link_callback)(void* context);
kcache_status kcache_link_all(kcache_client* client, size_t count, const kcache_link* const* links,
                              kcache_program** programs);
kcache_status kcache_link_start(kcache_client* client, const kcache_link* link, kcache_pending** pending);
kcache_status kcache_memo_link_program(kcache_client* client, const void* signature, size_t size,
                                       unsigned flags, kcache_link_callback build, void* context,
                                       kcache_program** program);
kcache_status kcache_memo_link_kernel(kcache_client* client, const void* signature, size_t size,
                                      unsigned flags, kcache_link_callback build, void* context,
                                      const char* name, kcache_kernel** kernel);

/* --- Programs ---
 * A pointer that these functions give is valid for as long as the program lives. */

typedef enum kcache_served {
  /* The program was compiled in this process. */
  KCACHE_SERVED_LOCAL = 0,
  KCACHE_SERVED_HIT = 1,
  KCACHE_SERVED_COMPILED = 2,
  /* The request shared the result of an equal request that was already being compiled. */
  KCACHE_SERVED_JOINED = 3
} kcache_served;

/* Makes a program of a cubin, a fatbin, PTX or LTO-IR that was compiled earlier. The two arrays give it
 * lowered names, and may be NULL if `name_count` is zero. `name` is for messages, and may be NULL. The
 * program counts as KCACHE_SERVED_LOCAL. The kernels of such a fatbin cannot be found by their plain C++
 * names. */
kcache_status kcache_program_create(const char* name, const void* data, size_t size, size_t name_count,
                                    const char* const* expressions, const char* const* lowered_names,
                                    kcache_program** program);

/* Returns its argument, which then needs one more release. */
kcache_program* kcache_program_retain(kcache_program* program);
void kcache_program_release(kcache_program* program);

/* Returns the status of the compile or link. For a failure, it also sets kcache_last_error(). */
kcache_status kcache_program_status(const kcache_program* program);
const char* kcache_program_log(const kcache_program* program);
kcache_served kcache_program_served(const kcache_program* program);
/* Returns the entry's key, in the form that cachectl takes. It is empty if no daemon was used. */
const char* kcache_program_key(const kcache_program* program);
/* The size is zero for an output that was not made or not asked for. */
kcache_status kcache_program_output(const kcache_program* program, kcache_output output, const char** data,
                                    size_t* size);
/* The size is zero unless the program is a fatbin. A fatbin has no other output, and no key. */
kcache_status kcache_program_fatbin(const kcache_program* program, const char** data, size_t* size);
/* Returns the version of the NVRTC or nvJitLink that made the program, such as "13.0", or an empty string. */
const char* kcache_program_toolkit_version(const kcache_program* program);
kcache_status kcache_program_lowered_name(const kcache_program* program, const char* expression,
                                          const char** name);

/* These load the program. If the thread has no CUDA context, the first device's primary one is made
 * current. `name` is a name expression, a symbol, or a C++ kernel's plain name. */
kcache_status kcache_program_kernel(kcache_program* program, const char* name, kcache_kernel** kernel);
/* Finds a __device__ or __constant__ variable in the current context. `address` receives a CUdeviceptr.
 * `size` may be NULL. */
kcache_status kcache_program_global(kcache_program* program, const char* name, unsigned long long* address,
                                    size_t* size);
kcache_status kcache_program_native(kcache_program* program, struct CUlib_st** library);

/* --- Kernels ---
 * A kernel keeps its program loaded. It works in every context of its device, also after a reset.
 * If a CUDA graph has captured a kernel, keep the kernel for as long as the graph lives. */

kcache_kernel* kcache_kernel_retain(kcache_kernel* kernel);
void kcache_kernel_release(kcache_kernel* kernel);

typedef struct kcache_kernel_attributes {
  size_t size;
  int registers;
  int shared_bytes;
  int local_bytes;
  int constant_bytes;
  int max_block_size;
  /* These are the block size with the best occupancy, and the number of such blocks that fills the device,
   * in whole clusters. */
  int best_block_size;
  int full_grid_size;
  /* This limit includes the opt-in for more shared memory, which a launch makes automatically. */
  int max_dynamic_shared_bytes;
} kcache_kernel_attributes;

/* The first function describes launches without dynamic shared memory. The second describes launches with
 * `shared_bytes` of it in each block. */
kcache_status kcache_kernel_get_attributes(const kcache_kernel* kernel, kcache_kernel_attributes* attributes);
kcache_status kcache_kernel_get_attributes_shared(kcache_kernel* kernel, unsigned shared_bytes,
                                                  kcache_kernel_attributes* attributes);

/* These serve callers that launch through the driver themselves. The CUfunction belongs to the current
 * context, and is valid only while that context lives. */
struct CUkern_st* kcache_kernel_native(const kcache_kernel* kernel);
kcache_status kcache_kernel_function(const kcache_kernel* kernel, struct CUfunc_st** function);

#define KCACHE_LAUNCH_COOPERATIVE 1u

typedef struct kcache_launch_config {
  size_t size;
  unsigned grid[3];
  unsigned block[3];
  /* Each block gets this much dynamic shared memory. */
  unsigned shared_bytes;
  unsigned flags;
  /* A cluster has this many blocks in each dimension. All zeros mean a launch without clusters. */
  unsigned cluster[3];
  unsigned reserved;
} kcache_launch_config;

/* These set the grid and the block for at least `threads` threads in one dimension, in blocks of the best
 * size. For a kernel with __cluster_dims__, the grid is a whole number of clusters. The second function
 * also sets `shared_bytes`. */
kcache_status kcache_kernel_config_for(const kcache_kernel* kernel, uint64_t threads,
                                       kcache_launch_config* config);
kcache_status kcache_kernel_config_for_shared(kcache_kernel* kernel, uint64_t threads, unsigned shared_bytes,
                                              kcache_launch_config* config);

/* Compares the sizes of the arguments with the kernel's parameters. Drivers before 12.4 do not report the
 * parameters, so with them any arguments pass. */
kcache_status kcache_kernel_check_arguments(const kcache_kernel* kernel, size_t count, const size_t* sizes);

/* `arguments` point to the values, as for cuLaunchKernel(). */
kcache_status kcache_kernel_launch(kcache_kernel* kernel, const kcache_launch_config* config,
                                   struct CUstream_st* stream, void** arguments);

/* --- Supplied results ---
 * These cache the files that a compiler of the caller's own makes. They are shared only within a scope, which
 * $KCACHE_SCOPE selects. If no daemon takes part, the caller builds all the same, unless `no_fallback` is
 * set. One thread at a time may use a build that is not done. */

typedef struct kcache_named_bytes {
  const char* name;
  const void* data;
  size_t size;
} kcache_named_bytes;

typedef struct kcache_build_request {
  size_t size;
  /* The tool has 1 to 64 letters, digits and characters of "._+-". */
  const char* tool;
  /* The key has at most 512 KiB. It must cover all that can change the files, including the compiler's
   * version and the names of its inputs, apart from what is at the paths of kcache_build_depend_on(). */
  const void* key;
  size_t key_size;
  /* Listings show this name. It is not part of the key. If it is NULL, they show that of the first file. */
  const char* name;
  /* If this is set, a miss does not wait for another caller's build. Use it if builders wait for each other.
   */
  int never_waits;
  /* These belong to the key too, so `key` may then be empty. Their order does not matter, and they may have
   * any size. "cachectl explain" names those that differ. Their data is not stored. */
  const kcache_named_bytes* key_parts;
  size_t key_part_count;
} kcache_build_request;

/* This adds the files to `build`, and returns zero. Anything else gives up, with KCACHE_COMPILE_FAILED. */
typedef int (*kcache_build_callback)(void* context, kcache_build* build);

/* Gives a build that is done, or NULL if it fails. It calls `make` only on a miss, and other callers wait for
 * that meanwhile. */
kcache_status kcache_get_or_build(kcache_client* client, const kcache_build_request* request,
                                  kcache_build_callback make, void* context, kcache_build** build);

/* These do the same in steps. After the first, either the build is done, or the caller must add the files and
 * finish it. Releasing a build that is not done gives it up. */
kcache_status kcache_build_begin(kcache_client* client, const kcache_build_request* request,
                                 kcache_build** build);
int kcache_build_is_done(const kcache_build* build);
kcache_status kcache_build_finish(kcache_client* client, kcache_build* build);
void kcache_build_release(kcache_build* build);
/* This is like kcache_build_begin(), for a caller that has found the stored result unusable. It never hits.
 * The stored result is removed, on the node and in the cluster, and the caller's files take its place. */
kcache_status kcache_rebuild_begin(kcache_client* client, const kcache_build_request* request,
                                   kcache_build** build);

/* `name` is a relative path such as "a/b.cubin", of which no part is empty, "." or "..". After a file or a
 * path has been refused, the build cannot be finished. */
kcache_status kcache_build_add_file(kcache_build* build, const char* name, const void* data, size_t size);
/* Later callers get the result only if they have the same at this path, which may be nothing. A relative path
 * starts from each caller's working directory. If the file changes during the build, nothing is stored. Call
 * this before reading the file where possible, because a removal before the call goes unnoticed. */
kcache_status kcache_build_depend_on(kcache_build* build, const char* path);

/* These describe a build that is done. Their pointers are valid for as long as it lives. It was served as
 * KCACHE_SERVED_COMPILED if this caller built it for a daemon, and as KCACHE_SERVED_LOCAL if no daemon took
 * it. In that case alone, the key is empty and the reason is not. */
size_t kcache_build_file_count(const kcache_build* build);
kcache_status kcache_build_file(const kcache_build* build, size_t index, const char** name, const char** data,
                                size_t* size);
kcache_served kcache_build_served(const kcache_build* build);
const char* kcache_build_key(const kcache_build* build);
const char* kcache_build_bypass_reason(const kcache_build* build);
const char* kcache_build_label(const kcache_build* build);

/* The remaining calls are for a cache that is asked in one place and filled in another. They never wait for
 * another caller's build. A get counts as a hit or a miss, and a put as neither. */

/* Gives the entry that has no label, as a build that is done. A miss gives KCACHE_OK and NULL. */
kcache_status kcache_get(kcache_client* client, const kcache_build_request* request, kcache_build** build);
/* Does the same for many requests in one round trip. The list has one place for each. */
kcache_status kcache_get_many(kcache_client* client, const kcache_build_request* const* requests,
                              size_t count, kcache_build_list** list);
/* Gives all entries of the key, in the order of their labels. */
kcache_status kcache_get_all(kcache_client* client, const kcache_build_request* request,
                             kcache_build_list** list);

size_t kcache_build_list_size(const kcache_build_list* list);
/* The list owns the build. It is NULL for a miss, and for an index past the end. */
const kcache_build* kcache_build_list_at(const kcache_build_list* list, size_t index);
void kcache_build_list_release(kcache_build_list* list);

typedef struct kcache_entry {
  size_t size;
  const kcache_named_bytes* files;
  size_t file_count;
  /* A key has one entry for each label, of up to 255 bytes. NULL is the same as the empty label. */
  const char* label;
  /* Unless this is set, an entry that is there already stays. It is replaced on the node and in the cluster.
   */
  int replaces;
  /* Building the files took this long, which each hit then saves. */
  uint64_t build_milliseconds;
} kcache_entry;

/* `is_stored` may be NULL. It is set to zero if an earlier entry has stayed, or no daemon has taken this one.
 */
kcache_status kcache_put(kcache_client* client, const kcache_build_request* request,
                         const kcache_entry* entry, int* is_stored);

/* --- Counters --- */

/* The counters cover all clients of this process. */
typedef struct kcache_counters {
  size_t size;
  /* These count requests by how they were served. */
  uint64_t hits;
  uint64_t compiled;
  uint64_t joined;
  uint64_t local;
  uint64_t memo_hits;
  /* This counts the requests that gave no code. */
  uint64_t failed;
  /* This is the time that the hits took when they were first compiled. */
  uint64_t saved_milliseconds;
  /* These count the in-process compiles by their reason. They add up to `local`. */
  uint64_t unreachable;
  uint64_t unknown_toolkit;
  uint64_t busy;
  uint64_t over_limit;
  uint64_t unsupported;
  uint64_t disabled;
} kcache_counters;

kcache_status kcache_get_counters(kcache_counters* counters);

/* --- The toolkit and the daemon ---
 * A report is a list of names, each with a value as text. Later releases may add names. */

size_t kcache_report_size(const kcache_report* report);
/* These return an empty string for an index past the end. */
const char* kcache_report_name(const kcache_report* report, size_t index);
const char* kcache_report_value(const kcache_report* report, size_t index);
void kcache_report_release(kcache_report* report);

/* Reports "version", "library" and each "include_folder" of the toolkit that a source would use. `directory`
 * is as in kcache_source_set_toolkit(), or NULL. This loads that NVRTC, so that it is the default from then
 * on. */
kcache_status kcache_describe_toolkit(const char* directory, kcache_report** report);

/* These three ask the first daemon that the client can connect to. The first reports its "socket", "version",
 * "pid" and "store". The second reports the counters of "cachectl stats". */
kcache_status kcache_describe_daemon(kcache_client* client, kcache_report** report);
kcache_status kcache_get_stats(kcache_client* client, kcache_report** report);

/* An entry is removed if it passes every filter that is set, and at least one must be. */
typedef struct kcache_purge_filter {
  size_t size;
  /* Each is a key from kcache_program_key(), or its first digits. */
  const char* const* keys;
  size_t key_count;
  const char* arch;
  uint64_t unused_for_milliseconds;
  int all;
  /* If this is set, the entries are counted but not removed. */
  int dry_run;
} kcache_purge_filter;

/* Removes entries as "cachectl purge" does, and leaves the memo as it is. `entries` and `bytes` may be NULL.
 */
kcache_status kcache_purge(kcache_client* client, const kcache_purge_filter* filter, uint64_t* entries,
                           uint64_t* bytes);

#ifdef __cplusplus
}
#endif

#endif
