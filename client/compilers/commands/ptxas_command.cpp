#include "client/compilers/commands/flags.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view ptxas_debug_flags = "--device-debug -g";

constexpr Flags ptxas_flags[] = {
    {ptxas_debug_flags},
    {"--compile-only -c --disable-optimizer-constants -disable-optimizer-consts --disable-warnings -w "
     "--dont-merge-basicblocks -no-bb-merge --extensible-whole-program -ewp --generate-line-info -lineinfo "
     "--optimize-float-atomics -opt-fp-atomics --override-directive-values -override-directive-values "
     "--preserve-relocs -preserve-relocs --return-at-end -ret-end --sp-bounds-check -sp-bounds-check "
     "--suppress-debug-info -suppress-debug-info --suppress-double-demote-warning "
     "-suppress-double-demote-warning --suppress-stack-size-warning -suppress-stack-size-warning --verbose "
     "-v "
     "--warn-on-double-precision-use -warn-double-usage --warn-on-local-memory-usage -warn-lmem-usage "
     "--warn-on-spills -warn-spills --warning-as-error -Werror"},
    {"--output-file -o", Flags::Value::needed, Word::Kind::output},
    {"--options-file -optf", Flags::Value::needed, Word::Kind::options_file},
    {"--Ofast-compile -Ofc --allow-expensive-optimizations -allow-expensive-optimizations --def-load-cache "
     "-dlcm "
     "--def-store-cache -dscm --device-function-maxrregcount -func-maxrregcount --device-stack-protector "
     "-device-stack-protector --entry -e --fmad -fmad --force-load-cache -flcm --force-store-cache -fscm "
     "--gpu-name -arch --machine -m --maxntid -maxntid --maxrregcount -maxrregcount --minnctapersm "
     "-minnctapersm "
     "--opt-level -O --position-independent-code -pic --register-usage-level -regUsageLevel --split-compile "
     "-split-compile",
     Flags::Value::needed},
};

}  // namespace

Result<Command> parse_ptxas_command(const std::vector<std::string>& arguments) {
  Command command;
  const auto accept_none = [](std::string_view /*argument*/) { return false; };
  if (const auto read = read_words(arguments, ptxas_flags, accept_none, command); !read) return read.error();
  if (command.values_of(Word::Kind::source).size() != 1)
    return not_cacheable("ptxas does not compile exactly one file");
  command.output = "elf.o";
  command.ignores_source_name = true;
  for (const Word& word : command.words) {
    if (word.kind == Word::Kind::output) command.output = word.value;
    if (is_flag(word, ptxas_debug_flags)) command.records_paths = true;
  }
  return command;
}

}  // namespace kcache::core
