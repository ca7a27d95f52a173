// This is the C++17 interface of kcache. It is a header-only layer over kcache.h, whose notes on threads and
// forks apply here too.
//
//   kcache::Client client;
//   kcache::Source source("scale.cu", text);
//   kcache::Program program = client.compile(source.name_expression("scale<float>"));
//   kcache::Kernel scale = program.kernel("scale<float>");
//   scale.launch(scale.config_for(n), stream, data, 2.0f, n);
#pragma once

#include <kcache/client.hpp>
#include <kcache/error.hpp>
#include <kcache/kernel.hpp>
#include <kcache/link.hpp>
#include <kcache/program.hpp>
#include <kcache/source.hpp>
