/* The C interface: a cubin for a named architecture, which takes no GPU. */

#include <kcache/kcache.h>
#include <stdio.h>
#include <string.h>

static const char text[] = "extern \"C\" __global__ void fill(int* out) { out[threadIdx.x] = VALUE; }";

int main(void) {
  kcache_client* client = NULL;
  kcache_source* source = NULL;
  kcache_program* program = NULL;
  const char* cubin = NULL;
  size_t size = 0;

  const int failed = kcache_client_create(NULL, &client) ||
                     kcache_source_create("fill.cu", text, strlen(text), &source) ||
                     kcache_source_add_option(source, "-DVALUE=42") ||
                     kcache_source_set_arch(source, "sm_90") || kcache_compile(client, source, &program) ||
                     kcache_program_output(program, KCACHE_OUTPUT_CUBIN, &cubin, &size);
  if (failed) {
    fprintf(stderr, "%s\n", kcache_last_error());
  } else {
    printf("%zu bytes%s\n", size,
           kcache_program_served(program) == KCACHE_SERVED_HIT ? ", from the cache" : "");
  }

  kcache_program_release(program);
  kcache_source_release(source);
  kcache_client_release(client);
  return failed;
}
