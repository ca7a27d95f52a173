// The C++17 interface of kcache, header-only over kcache.h, whose notes on threads and forks hold here too.
//
//   kcache::Client client;
//   kcache::Program program = client.compile(kcache::Source("scale.cu",
//   text).name_expression("scale<float>")); kcache::Kernel scale = program.kernel("scale<float>");
//   scale.launch(scale.config_for(n), stream, data, 2.0f, n);
#pragma once

#include <kcache/client.hpp>
#include <kcache/error.hpp>
#include <kcache/kernel.hpp>
#include <kcache/link.hpp>
#include <kcache/program.hpp>
#include <kcache/source.hpp>
