// The "compiler" of the tool Shout. Like a real one, it reads a file of the caller's through the C library.

#include <ctype.h>
#include <stdio.h>

// Writes the text in capitals. A text of the form "@PATH" stands for the content of that file. Returns zero
// for success.
int shout(const char* text, char* into, size_t size) {
  char content[256] = "";
  if (text[0] == '@') {
    FILE* file = fopen(text + 1, "r");
    if (file == NULL) return 1;
    text = fgets(content, sizeof content, file);
    fclose(file);
    if (text == NULL) return 1;
  }
  size_t length = 0;
  for (; text[length] != '\0' && length + 1 < size; ++length) into[length] = (char)toupper(text[length]);
  into[length] = '\0';
  return 0;
}
