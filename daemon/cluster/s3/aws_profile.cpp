#include "daemon/cluster/s3/aws_profile.hpp"

#include <sstream>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

std::string first_that_is_set(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

}  // namespace

AwsProfile::AwsProfile() : name_(first_that_is_set({environment_value("AWS_PROFILE"), "default"})) {
  if (name_ == "default") read("AWS_CONFIG_FILE", "config", name_);
  read("AWS_CONFIG_FILE", "config", "profile " + name_);
  read("AWS_SHARED_CREDENTIALS_FILE", "credentials", name_);
}

void AwsProfile::read(const char* variable, const std::string& usual_name, const std::string& section) {
  const auto text = read_file(
      first_that_is_set({environment_value(variable), environment_value("HOME") + "/.aws/" + usual_name}));
  if (!text) return;
  std::istringstream lines{std::string(without_byte_order_mark(*text))};
  bool is_in_section = false;
  for (std::string whole; std::getline(lines, whole);) {
    const std::string_view line = trimmed(whole);
    const size_t equals = line.find('=');
    if (line.starts_with('[')) {
      is_in_section = trimmed(line.substr(1, line.find(']') - 1)) == section;
    } else if (is_in_section && equals != std::string_view::npos) {
      // A comment gives a key that nobody asks for.
      values_[lower_case(trimmed(line.substr(0, equals)))] = trimmed(line.substr(equals + 1));
    }
  }
}

std::string AwsProfile::value(const std::string& key) const {
  const auto found = values_.find(key);
  return found != values_.end() ? found->second : "";
}

std::string AwsProfile::endpoint(const std::string& service) const {
  std::string url = first_that_is_set({environment_value(("AWS_ENDPOINT_URL_" + service).c_str()),
                                       environment_value("AWS_ENDPOINT_URL"), value("endpoint_url")});
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string AwsProfile::region() const {
  return first_that_is_set({environment_value("AWS_REGION"), environment_value("AWS_DEFAULT_REGION"),
                            value("region"), "us-east-1"});
}

}  // namespace kcache::core
