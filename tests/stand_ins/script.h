// How a test tells a stand-in what to do: an environment variable of the form "name=value,name=value".
#pragma once
#include <chrono>
#include <cstdlib>
#include <map>
#include <sstream>
#include <string>

class Script {
    std::map<std::string, std::string> values;
    std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();

  public:
    explicit Script(const char *variable) {
        const char *text = getenv(variable);
        std::stringstream settings(text ? text : "");
        for (std::string name, value; std::getline(settings, name, '=') && std::getline(settings, value, ',');) values[name] = value;
    }

    long long number(const std::string &name, long long otherwise) const {
        const auto found = values.find(name);
        return found == values.end() ? otherwise : std::stoll(found->second, nullptr, 0);
    }

    long long elapsed_ms() const { return (std::chrono::steady_clock::now() - started) / std::chrono::milliseconds(1); }
};
