"use strict";

// Each word of a search must occur in a stack, in any case.
for (const section of document.querySelectorAll(".stacks")) {
  const input = section.querySelector("input[type=search]");
  const tally = section.querySelector("output");
  const stacks = Array.from(section.querySelectorAll(".stack"), (element) => ({
    element,
    wasOpen: element.open,
    threads: Number(element.dataset.threads),
    text: null,
  }));
  const counted = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
  // Unfolding thousands of stacks at each key would stall the page.
  const mostUnfolded = 30;

  const search = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const frame of section.querySelectorAll(".found")) frame.classList.remove("found");
    let shown = 0;
    let threads = 0;
    for (const stack of stacks) {
      const { element } = stack;
      if (words.length > 0) stack.text ??= element.textContent.toLowerCase();
      element.hidden = !words.every((word) => stack.text.includes(word));
      if (element.hidden) continue;
      shown++;
      threads += stack.threads;
      element.open = words.length > 0 ? shown <= mostUnfolded : stack.wasOpen;
      if (words.length === 0 || !element.open) continue;
      for (const frame of element.querySelectorAll("li")) {
        const text = frame.textContent.toLowerCase();
        frame.classList.toggle("found", words.some((word) => text.includes(word)));
      }
    }
    const of = words.length > 0 ? `${shown} of ` : "";
    tally.textContent = `${of}${counted(stacks.length, "stack")}, ${counted(threads, "thread")}`;
  };

  input.hidden = false;
  input.addEventListener("input", search);
  search();
}
