#pragma once

#include <map>
#include <string>

namespace kcache::core {

// The settings of the profile that $AWS_PROFILE names, from AWS's shared config and credentials files.
class AwsProfile {
 public:
  // Reads both files. A file that is missing has no settings.
  AwsProfile();

  const std::string& name() const { return name_; }
  // These return an empty string for what is not set.
  std::string value(const std::string& key) const;
  // `service` is "S3" or "STS". The URL has no slash at its end.
  std::string endpoint(const std::string& service) const;
  // Without any setting, this is us-east-1.
  std::string region() const;

 private:
  void read(const char* variable, const std::string& usual_name, const std::string& section);

  std::string name_;
  std::map<std::string, std::string> values_;
};

}  // namespace kcache::core
