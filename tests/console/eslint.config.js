import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["page/*.js"], languageOptions: { globals: globals.browser } },
  // Tests hand functions to the browser.
  { files: ["tests/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
